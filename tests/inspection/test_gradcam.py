import numpy as np
import pytest
from PIL import Image

import cycnn
from cycnn import nn
from cycnn.errors import ModelError, PictureError, ShapeError
from cycnn.vision import Recipe, write_metadata


class Transposed(nn.Module):
    def __init__(self, *axes):
        super().__init__()
        self.axes = axes

    def forward(self, x):
        return x.transpose(self.axes)


@pytest.fixture
def body(rng):
    cycnn.manual_seed(0)
    layers = nn.Sequential(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.Tanh())
    layers[1].running_mean = rng.normal(0, 0.3, 6)
    return layers


@pytest.fixture
def x(rng):
    return rng.standard_normal((2, 3, 6, 7), np.float32)


def expected(features, slopes):
    cam = np.maximum((features * slopes.mean((1, 2), keepdims=True)).sum(0), 0)
    return cam / cam.max()


@pytest.mark.parametrize("end", [nn.Identity(), nn.Softmax(), nn.LogSoftmax(), nn.Sigmoid()])
def test_the_definition(body, x, end):
    head = nn.Linear(6 * 4 * 5, 3)
    model = nn.Sequential(body, nn.Flatten(), nn.Dropout(), head, end)
    before = model.state_dict()
    for found, features, y in zip(cycnn.gradcam(model, x), body(x), model(x), strict=True):
        assert (found.layer, found.target) == ("0", y.argmax())
        slopes = head.weight[found.target].reshape(features.shape)
        np.testing.assert_allclose(found.heat, expected(features, slopes), atol=1e-4)
    np.testing.assert_equal(model.state_dict(), before)


def test_an_earlier_layer_and_a_named_class(body, x):
    head = nn.Linear(120, 2)
    model = nn.Sequential(body, nn.Flatten(), head)
    write_metadata(model, labels=["cat", "dog"])
    found = cycnn.gradcam(model, x, "dog", "0.1")[0]
    slopes = head.weight[1].reshape(6, 4, 5) * (1 - body(x)[0] ** 2)
    np.testing.assert_allclose(found.heat, expected(body[:2](x)[0], slopes), atol=1e-4)


def test_one_logit_is_two_classes(body, x):
    head = nn.Linear(120, 1)
    model = nn.Sequential(body, nn.Flatten(), head, nn.Sigmoid())
    for target, sign in enumerate([-1, 1]):
        heat = expected(body(x)[0], sign * head.weight[0].reshape(6, 4, 5))
        np.testing.assert_allclose(cycnn.gradcam(model, x, target)[0].heat, heat, atol=1e-4)


def test_channels_last(body, x):
    head = nn.Linear(120, 2)
    model = nn.Sequential(Transposed(0, 3, 1, 2), body, Transposed(0, 2, 3, 1), nn.Flatten(), head)
    found = cycnn.gradcam(model, x.transpose(0, 2, 3, 1), 0)[0]
    slopes = head.weight[0].reshape(4, 5, 6).transpose(2, 0, 1)
    np.testing.assert_allclose(found.heat, expected(body(x)[0], slopes), atol=1e-4)
    assert found.overlay().shape == (6, 7, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": 3}, "0 to 2, not 3"),
        ({"target": "dogs"}, "did you mean 'dog'"),
        ({"target": "crane"}, r"\[1, 2\] are all"),
        ({"layer": "2"}, "not a feature map"),
        ({"layer": "none"}, "no layer or value"),
    ],
)
def test_bad_requests(body, x, options, message):
    model = nn.Sequential(body, nn.Flatten(), nn.Linear(120, 3))
    write_metadata(model, labels=["dog", "crane", "crane"])
    with pytest.raises(ModelError, match=message):
        cycnn.gradcam(model, x, **options)


def test_bad_inputs(body, x):
    model = nn.Sequential(body, nn.Flatten(), nn.Linear(120, 3))
    assert cycnn.gradcam(model, x[:0]) == []
    with pytest.raises(ShapeError, match="4 axes"):
        cycnn.gradcam(model, x[0])
    with pytest.raises(ShapeError, match="one score for each class"):
        cycnn.gradcam(body, x)
    with pytest.raises(ModelError, match="not a number"):
        cycnn.gradcam(model, x * np.nan)


def test_the_heat_lies_on_the_object_in_the_whole_picture(tmp_path):
    colours = nn.Sequential(nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    classifier = cycnn.Classifier(colours, ["red", "<b>\x1b", "blue"], Recipe((16, 16), crop=1))
    picture = np.full((80, 160, 3), (90, 0, 90), np.uint8)
    picture[10:30, 90:110] = 0, 255, 0
    found = cycnn.explain(classifier, picture, 1)
    assert found.region == (slice(0, 80), slice(40, 120))
    found.save(tmp_path / "heat.PNG")
    with Image.open(tmp_path / "heat.PNG") as saved:
        drawn = np.asarray(saved)
    tint = drawn - 0.55 * picture
    assert tint[20, 100].argmax() == 0  # red is hot
    assert tint[60, 60].argmax() == 2
    np.testing.assert_array_equal(drawn[:, :40], picture[:, :40] // 3)
    assert r"&lt;b&gt;\x1b" in found._repr_html_()
    with pytest.raises(PictureError, match="must end in"):
        found.save(tmp_path / "heat.txt")
