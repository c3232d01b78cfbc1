"""Faults that other runtimes have shipped, each as an ONNX file."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx_helpers import assert_close, build, node, runtime


def counting(size):
    return np.arange(1, size * size + 1).reshape(1, 1, size, size)


def ones(*size):
    return np.ones((1, 1, *size))


def outer(*numbers):
    return np.outer(numbers, numbers)


def window(op_type, kernel, stride, **attributes):
    inputs = "x w b" if op_type.startswith("Conv") else "x"
    return node(op_type, inputs, kernel_shape=[kernel] * 2, strides=[stride] * 2, **attributes)


WINDOWS = {
    "no window lies wholly in padding": (
        window("MaxPool", 2, 2, pads=[1] * 4, ceil_mode=1),
        counting(5),
        [[1, 3, 5], [11, 13, 15], [21, 23, 25]],
    ),
    "an overhang is not counted": (
        window("AveragePool", 3, 2, ceil_mode=1, count_include_pad=1),
        counting(4),
        [[6, 7.5], [12, 13.5]],
    ),
    "uneven padding is counted": (
        window("AveragePool", 2, 1, pads=[0, 0, 1, 1], count_include_pad=1),
        ones(2, 2),
        outer(1, 0.5),
    ),
    "same padding covers dilation": (
        window("Conv", 3, 1, dilations=[2, 2], auto_pad="SAME_UPPER"),
        ones(4, 5),
        [[4, 4, 6, 4, 4]] * 4,
    ),
    "same upper": (window("Conv", 3, 2, auto_pad="SAME_UPPER"), counting(4), [[54, 45], [72, 54]]),
    "same lower": (window("Conv", 3, 2, auto_pad="SAME_LOWER"), counting(4), [[14, 30], [57, 99]]),
    "transposed same": (
        window("ConvTranspose", 3, 2, auto_pad="SAME_UPPER"),
        ones(3, 3),
        outer(1, 1, 2, 1, 2, 1),
    ),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_window_geometry(name, path):
    operator, x, expected = WINDOWS[name]
    model = build(path, [operator], w=ones(3, 3), b=[0.0])
    assert_allclose(model(x.astype("f4"))[0, 0], expected, 1e-5)


def test_output_padding_gets_the_bias(path):
    operator = window("ConvTranspose", 3, 2, pads=[1] * 4, output_padding=[1, 1])
    model = build(path, [operator], w=ones(3, 3), b=[0.5])
    assert_allclose(model(ones(2, 2))[0, 0], outer(1, 2, 1, 1) + 0.5, 1e-5)


def test_zero_padding_is_not_a_pools_own(path):
    nodes = [node("Pad", "x p", "a"), node("MaxPool", "a", kernel_shape=[2, 2])]
    assert not build(path, nodes, p=[0, 0, 1, 1] * 2)(-ones(2, 2))[0, 0, 0].any()


CONV, NORM = node("Conv", "x w b", "c"), node("BatchNormalization", "c g h m v", "n", epsilon=0.0)
FOLDS = [
    ([CONV, NORM], "n", [9]),
    ([CONV, NORM, node("Add", "n c")], "y", [14]),
    ([CONV, NORM], "n c", [9, 5]),
    ([CONV, NORM, node("Conv", "n w b")], "y", [21]),
]


@pytest.mark.parametrize(("nodes", "outputs", "expected"), FOLDS)
def test_folding_batch_norm(nodes, outputs, expected, path, rng):
    vectors = {"b": [3.0], "g": [4.0], "h": [1.0], "m": [1.0], "v": [4.0]}
    model = build(path, nodes, None, outputs, w=2 * ones(1, 1), **vectors)
    assert_allclose(np.ravel(model(ones(1, 1))), expected, 1e-6)

    vectors = {name: rng.uniform(0.1, 2, 5) for name in vectors}
    model = build(path, nodes, None, outputs, w=rng.standard_normal((5, 5, 1, 1)), **vectors)
    x = rng.random((2, 5, 3, 3), np.float32)
    assert_close(model(x), runtime(path)(x))


def test_omitted_bounds_and_default_attributes(path):
    x = np.float32([-1, 3, 7])
    assert_allclose(build(path, [node("Clip", "x - top")], top=6.0)(x), [-1, 3, 6])
    assert_allclose(build(path, [node("HardSigmoid", "x")])(np.float32([1])), [0.7], 1e-6)


@pytest.mark.parametrize(("opset", "expected"), [(11, 1 / 12), (13, 1 / 3)])
def test_softmax_follows_the_opset(opset, expected, path):
    model = build(path, [node("Softmax", "x", axis=1)], opset=opset)
    assert_allclose(model(np.zeros((2, 3, 4), "f4")), expected, 1e-6)


@pytest.mark.parametrize(("mode", "expected"), [("half_pixel", 4.5), ("pytorch_half_pixel", 0)])
def test_resizing_to_one_pixel(mode, expected, path):
    resize = node("Resize", "x - - s", mode="linear", coordinate_transformation_mode=mode)
    model = build(path, [resize], s=[1, 1, 1, 1])
    assert model(np.arange(10, dtype="f4").reshape(1, 1, 1, 10)).item() == expected
