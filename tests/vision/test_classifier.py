from functools import partial

import numpy as np
import pytest
from PIL import Image

import cycnn
from cycnn import nn
from cycnn.errors import DtypeError, ModelError, PictureError, ShapeError
from cycnn.vision import Classifier, Recipe, workers, write_metadata

LABELS = ("red", "green", "blue")


def softmax(logits):
    powers = np.exp(np.asarray(logits, float))
    return powers / powers.sum(axis=-1, keepdims=True)


def solid(*colour):
    return np.full((12, 10, 3), colour, np.uint8)


def stating(model, *shapes):
    model.input_shapes = shapes
    return model


def channel_means():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


@pytest.fixture
def colours():
    return Classifier(channel_means(), LABELS, Recipe(size=(8, 8)))


def test_a_prediction(colours):
    (p,) = colours.predict(solid(51, 255, 102))
    red, green, blue = expected = softmax([0.2, 1, 0.4])
    assert (p.file, p.label, p.probability) == (None, "green", pytest.approx(green, abs=1e-5))
    np.testing.assert_allclose(p.probabilities, expected, atol=1e-5)
    assert [label for label, _ in p.top(9)] == ["green", "blue", "red"]
    assert dict(p.top(3)) == pytest.approx({"red": red, "green": green, "blue": blue}, abs=1e-5)
    assert p.top(1) == p.top(2)[:1]


@pytest.mark.parametrize("seconds", [0, 60])
def test_a_stream_keeps_order_past_failures(colours, rng, monkeypatch, tmp_path, seconds):
    monkeypatch.setattr(workers, "_CHUNK_SECONDS", seconds)
    shades = rng.integers(0, 256, (300, 3))
    pictures = [solid(*s) if i % 7 else tmp_path / f"{i}.jpg" for i, s in enumerate(shades)]
    for i, (outcome, shade) in enumerate(zip(colours.stream(pictures), shades, strict=True)):
        if i % 7:
            np.testing.assert_allclose(outcome.probabilities, softmax(shade / 255), atol=1e-5)
        else:
            assert f"/{i}.jpg: No such file" in str(outcome)


def test_results_ignore_neighbours_threads_and_timing(rng, monkeypatch, request):
    convolutions = nn.Conv2d(3, 64, 3), nn.Conv2d(64, 128, 3), nn.Conv2d(128, 128, 3)
    model = Classifier(nn.Sequential(*convolutions, channel_means()), preprocess=Recipe((10, 10)))
    pictures = rng.integers(0, 256, (70, 10, 10, 3), np.uint8)
    alone = [model.predict(picture)[0].probabilities for picture in pictures]
    request.addfinalizer(partial(cycnn.set_num_threads, cycnn.get_num_threads()))
    for threads, seconds in [(1, 60), (3, 60), (3, 0)]:
        cycnn.set_num_threads(threads)
        monkeypatch.setattr(workers, "_CHUNK_SECONDS", seconds)
        np.testing.assert_array_equal([p.probabilities for p in model.predict(pictures)], alone)


def test_every_kind_of_input(colours, tmp_path):
    Image.fromarray(solid(0, 0, 255)).save(tmp_path / "a.png")
    red = solid(255, 0, 0)
    mixed = colours.predict([tmp_path, red, str(tmp_path / "a.png")])
    assert [p.label for p in mixed] == ["blue", "red", "blue"]
    assert [p.file for p in colours.predict(tmp_path)] == [str(tmp_path / "a.png")]
    assert [p.label for p in colours.predict(np.stack([red, red[..., ::-1]]))] == ["red", "blue"]
    assert colours.predict([]) == []


def test_a_files_bytes_are_a_picture(colours, tmp_path):
    Image.fromarray(solid(0, 0, 255)).save(path := tmp_path / "a.png")
    content = path.read_bytes()
    assert [(p.file, p.label) for p in colours.predict(content)] == [(None, "blue")]
    empty, cut, whole = colours.stream([b"", content[:45], content])
    assert str(empty) == "a file of 0 bytes: the file is empty"
    assert str(cut).startswith("a file of 45 bytes: the PNG data is cut off")
    assert whole.label == "blue"
    with path.open("rb") as file, pytest.raises(DtypeError, match=r"file\.read\(\)"):
        colours.predict(file)


def test_a_name_in_place_of_a_model_points_to_load():
    with pytest.raises(TypeError, match=r"got str; Classifier\.load"):
        Classifier("face")


@pytest.mark.parametrize(
    ("picture", "error", "message"),
    [
        (np.zeros((4, 4, 3)), DtypeError, "uint8.*float64"),
        (None, DtypeError, "NoneType"),
        (np.zeros((3, 4, 4), np.uint8), ShapeError, r"\(3, 4, 4\)"),
        (np.zeros((0, 4, 3), np.uint8), ShapeError, r"\(0, 4, 3\)"),
        ("missing.jpg", PictureError, "missing.jpg"),
    ],
)
def test_bad_pictures(colours, picture, error, message):
    with pytest.raises(error, match=message):
        colours.predict([solid(0, 0, 0), picture])


@pytest.mark.parametrize(
    ("preset", "logits"),
    [
        ("unit", np.array([1, 2, 4]) / 255),
        ("raw", [1, 2, 4]),
        ("imagenet", (np.array([1, 2, 4]) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]),
    ],
)
def test_presets(preset, logits):
    model = Classifier(stating(channel_means(), (None, 3, 6, 8)), preprocess=preset)
    assert (model.recipe.size, model.labels) == ((6, 8), ("0", "1", "2"))
    (p,) = model.predict(solid(1, 2, 4))
    np.testing.assert_allclose(p.probabilities, softmax(logits), atol=1e-5)


@pytest.mark.parametrize("layout", [(3, 2, 4), (2, 4, 3), (1, 2, 4), (2, 4, 1)])
def test_input_layouts(rng, layout):
    pixels = rng.integers(0, 256, (2, 4, 3), np.uint8)
    if 1 in layout:
        expected = pixels[..., 0]
        pixels = np.dstack([expected] * 3)
    else:
        expected = pixels if layout[2] == 3 else pixels.transpose(2, 0, 1)
    (p,) = Classifier(stating(nn.Flatten(), (None, *layout)), preprocess="unit").predict(pixels)
    np.testing.assert_allclose(p.probabilities, softmax(expected.ravel() / 255), atol=1e-5)


def test_metadata_supplies_defaults_and_arguments_win(tmp_path):
    model, recipe = channel_means(), Recipe((4, 4), mean=(0.5,))
    write_metadata(model, labels=LABELS, preprocess=recipe)
    assert (Classifier(model).labels, Classifier(model).recipe) == (LABELS, recipe)
    (tmp_path / "labels").write_text("a\nb\nc\n")
    chosen = Classifier(model, tmp_path / "labels", "imagenet")
    assert (chosen.labels, chosen.recipe.size) == (("a", "b", "c"), (224, 224))
    model.metadata["cycnn.labels"] = '{"a": 1}'
    with pytest.raises(ModelError, match="JSON list"):
        Classifier(model)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([], {}, "--preprocess"),
        ([], {"preprocess": "unit"}, "input size"),
        ([], {"preprocess": "units"}, "choose from unit"),
        ([], {"preprocess": "imagenet", "labels": ["a", "b"]}, "3 classes.* is 2"),
        ([(None, 576)], {"preprocess": "unit"}, "576"),
        ([(None, 1, 8, 8)], {"preprocess": "imagenet"}, "grey"),
    ],
)
def test_bad_setups(shapes, options, message):
    with pytest.raises(ModelError, match=message):
        Classifier(stating(channel_means(), *shapes), **options)


def test_several_outputs_are_refused():
    class Twice(nn.Module):
        def forward(self, x):
            return x, x * 2

    with pytest.raises(ModelError, match="has 2"):
        Classifier(Twice(), preprocess="imagenet")


def test_nan_is_no_answer():
    class Broken(nn.Module):
        def forward(self, x):
            return x.reshape(x.shape[0], -1) * np.float32("nan")

    with pytest.raises(PictureError, match="not a number"):
        Classifier(Broken(), preprocess=Recipe((2, 2))).predict(solid(1, 2, 3))


def test_a_float64_model():
    model = nn.Sequential(nn.Conv2d(3, 2, 4), nn.Flatten())
    recipe, picture = Recipe(size=(4, 4), mean=(0.5,)), solid(51, 255, 102)
    (single,) = Classifier(model, preprocess=recipe).predict(picture)
    (double,) = Classifier(model.astype(np.float64), preprocess=recipe).predict(picture)
    np.testing.assert_allclose(double.probabilities, single.probabilities, atol=1e-5)


def test_an_error_spells_out_control_characters(colours):
    with pytest.raises(PictureError, match=r"^\\x1b\[2J\.jpg: No such file"):
        colours.predict("\x1b[2J.jpg")
