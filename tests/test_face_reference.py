"""The published face network gives ONNX Runtime's logits, however it is loaded."""

import csv

import cv2
import numpy as np
from safetensors.numpy import load_file
from small_networks import face_network

import cycnn

#: The published names of the layers, and their places in `face_network`.
PLACES = {"classifier.0": 12} | {
    f"backbone.{block}.{layer}": 2 * block + offset
    for block in (0, 2, 4)
    for offset, layer in enumerate(["conv", "bn"])
}


def network_input(path):
    picture = cv2.resize(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), (128, 128))
    return picture.transpose(2, 0, 1)[None] / np.float32(255)


def test_logits_of_every_listed_picture(data):
    folder, built, state = data / "face-reference", face_network(), {}
    for name, array in load_file(folder / "face_binary_cls.safetensors").items():
        layer, _, weight = name.rpartition(".")
        state[f"{PLACES[layer]}.{weight}"] = array
    built.load_state_dict(state)
    models = {"ONNX": cycnn.load(folder / "face_binary_cls.onnx"), "Sequential": built}
    _, *rows = csv.reader((folder / "logits.csv").read_text().splitlines())
    assert rows
    for file, *logits in rows:
        x = network_input(data / file)
        for name, model in models.items():
            error = np.abs(model(x)[0] - np.array(logits, float)).max()
            assert error < 1e-3, f"{file} through {name}"
