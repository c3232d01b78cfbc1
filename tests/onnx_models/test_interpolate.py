import numpy as np
import pytest
from onnx_helpers import assert_close

from cycnn import nn, ops
from cycnn.errors import ShapeError

MODES = [("nearest", None)] + [
    (m, corners) for m in ("bilinear", "bicubic") for corners in (False, True)
]
TARGETS = [{"scale_factor": s} for s in (1, 2, (3, 1), 0.5, (1.7, 0.7))]
TARGETS += [{"size": size} for size in (1, (20, 14), (23, 5), (10, 30))]


def check_against_torch(shape, rng, **settings):
    torch = pytest.importorskip("torch")
    x = rng.standard_normal(shape, np.float32)
    source = torch.tensor(x, requires_grad=True)
    expected = torch.nn.functional.interpolate(source, **settings)
    dy = rng.standard_normal(expected.shape, np.float32)
    expected.backward(torch.tensor(dy))
    layer = nn.Upsample(**settings)
    assert_close(ops.interpolate(x, **settings), expected.detach().numpy())
    assert_close(layer(x, training=True), expected.detach().numpy())
    assert_close(layer.backward(dy), source.grad.numpy())


@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize(("mode", "corners"), MODES)
def test_pictures(mode, corners, target, rng):
    check_against_torch((2, 3, 10, 7), rng, mode=mode, align_corners=corners, **target)


@pytest.mark.parametrize(("length", "size"), [(1, 4), (9, 4), (9, 18), (512, 700)])
def test_signals(length, size, rng):
    check_against_torch((2, 3, length), rng, mode="linear", size=size)


def test_known_values():
    x = np.float32([[[0, 4]]])
    assert ops.interpolate(x, scale_factor=1.2, mode="linear").ravel().tolist() == [0, 4]
    assert ops.interpolate(x, 4).ravel().tolist() == [0, 0, 4, 4]
    assert ops.interpolate(x, 4, mode="linear").ravel().tolist() == [0, 1, 3, 4]
    assert ops.interpolate(x, 3, mode="linear", align_corners=True).ravel().tolist() == [0, 2, 4]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "either"),
        ({"size": 2, "scale_factor": 2}, "either"),
        ({"size": 2, "mode": "area"}, "mode"),
        ({"size": 2, "align_corners": True}, "align_corners"),
        ({"size": (1, 2, 3)}, "size"),
        ({"scale_factor": 0.01}, "cannot resize"),
        ({"scale_factor": np.nan}, "scale_factor"),
    ],
)
def test_bad_settings(settings, cause):
    with pytest.raises(ShapeError, match=cause):
        ops.interpolate(np.ones((1, 1, 4, 4), "f4"), **settings)


def test_the_gradient_passes_a_transpose_that_the_resize_undoes(rng):
    class ChannelsLast(nn.Module):
        def forward(self, x):
            return ops.interpolate(x.transpose(0, 3, 1, 2), scale_factor=2)

    model, x = ChannelsLast(), rng.random((2, 4, 5, 3), np.float32)
    assert_close(model.backward(model(x, training=True)), 4 * x)
