"""The bundled model: its files, and the figures on its card."""

import runpy
from pathlib import Path

import cv2
import numpy as np
import pytest

import cycnn
from cycnn.vision import PRESETS, read_picture

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture(scope="module")
def classifier():
    return cycnn.Classifier.load()


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(DOCS / "examples/train_face.py"))


def faces_among(classifier, pictures):
    return sum(prediction.label == "face" for prediction in classifier.predict(pictures))


def test_it_carries_its_labels_and_recipe(classifier):
    assert classifier.labels == ("background", "face")
    assert classifier.model.metadata["cycnn.preprocess"] == PRESETS["unit"].to_json()
    assert classifier.recipe.size == (128, 128)


@pytest.mark.parametrize(("name", "label"), [("astronaut", "face"), ("coffee", "background")])
@pytest.mark.parametrize(
    "change",
    [
        lambda picture: picture,
        lambda picture: picture[:, ::-1],
        lambda picture: picture[40:-120, 80:-80],
        lambda picture: picture // 2,
        lambda picture: cv2.GaussianBlur(picture, (0, 0), 3),
        lambda picture: picture.mean(2, keepdims=True).astype(np.uint8).repeat(3, 2),
        lambda picture: np.pad(picture, [(30, 30), (30, 30), (0, 0)], constant_values=255),
    ],
    ids=["plain", "mirrored", "tight", "dark", "blurred", "grey", "bordered"],
)
def test_the_samples(classifier, name, label, change):
    (prediction,) = classifier.predict(change(read_picture(DOCS / f"samples/{name}.jpg")))
    assert prediction.label == label


def test_blank_pictures_are_not_faces(classifier):
    assert not faces_among(classifier, [np.full((9, 9, 3), n, np.uint8) for n in (0, 128, 255)])


def test_pictures_kept_out_of_training(classifier, script, data):
    faces, others, held = script["split"](data, develop=False)
    assert {*faces, *others}.isdisjoint(path for paths in held.values() for path in paths)
    portraits = held.pop("portraits")
    assert len(portraits) == 400
    assert faces_among(classifier, portraits) >= 399
    for pictures in held.values():
        assert faces_among(classifier, pictures) < 0.02 * len(pictures)


def test_the_script_is_seeded(script, rng):
    pictures = list(rng.integers(256, size=(4, 250, 250, 3), dtype=np.uint8))
    studio = script["Studio"](pictures[:2], pictures[2:])
    np.testing.assert_equal(*(script["train"](studio, steps=2).state_dict() for _ in range(2)))
