"""The published face network gives ONNX Runtime's logits, however it is loaded."""

import csv

import numpy as np
from safetensors.numpy import load_file
from small_networks import face_network

import cycnn
from cycnn.vision import read_picture

#: The published names of the layers, and their places in `face_network`.
PLACES = {"classifier.0": 12} | {
    f"backbone.{block}.{layer}": 2 * block + offset
    for block in (0, 2, 4)
    for offset, layer in enumerate(["conv", "bn"])
}


def taps(length):
    """The two neighbours of each of 128 places along an axis, and their weights in 2048ths."""
    places = ((np.arange(128) + 0.5) * (length / 128) - 0.5).astype(np.float32)
    first = np.floor(places)
    for step, weights in enumerate([1 - (places - first), places - first]):
        yield (first + step).clip(0, length - 1).astype(int), np.rint(2048 * weights).astype("i4")


def resized_as_on_x86(pixels):
    """OpenCV's bilinear resize as it rounded for the listed logits. On Arm it rounds otherwise."""
    height, width, _ = pixels.shape
    wide = sum(pixels[:, at] * weights[:, None] for at, weights in taps(width)) >> 4
    tall = sum(wide[at] * weights[:, None, None] >> 16 for at, weights in taps(height))
    return ((tall + 2) >> 2).astype(np.uint8)


def listed_pictures(data):
    _, *rows = csv.reader((data / "face-reference/logits.csv").read_text().splitlines())
    assert rows
    return [(data / file, np.array(logits, float)) for file, *logits in rows]


def test_logits_of_every_listed_picture(data):
    folder, built, state = data / "face-reference", face_network(), {}
    for name, array in load_file(folder / "face_binary_cls.safetensors").items():
        layer, _, weight = name.rpartition(".")
        state[f"{PLACES[layer]}.{weight}"] = array
    built.load_state_dict(state)
    models = {"ONNX": cycnn.load(folder / "face_binary_cls.onnx"), "Sequential": built}
    for file, logits in listed_pictures(data):
        x = resized_as_on_x86(read_picture(file)).transpose(2, 0, 1)[None] / np.float32(255)
        for name, model in models.items():
            assert np.abs(model(x)[0] - logits).max() < 1e-3, f"{file} through {name}"


def test_the_classifier_differs_by_the_rounding_of_its_resize_alone(data):
    faces = cycnn.Classifier.load(data / "face-reference/face_binary_cls.onnx", preprocess="unit")
    for file, logits in listed_pictures(data)[::10]:
        pixels = read_picture(file)
        own, listed = faces.recipe.fit(pixels), resized_as_on_x86(pixels)
        assert np.abs(own.astype(int) - listed).max() <= 1
        whole, fitted, exact = (p.probabilities for p in faces.predict([file, own, listed]))
        np.testing.assert_array_equal(whole, fitted)
        np.testing.assert_allclose(exact, np.exp(logits) / np.exp(logits).sum(), atol=1e-3)
