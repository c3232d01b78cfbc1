"""What people who know NumPy or PyTorch write without looking it up."""

import numpy as np
import pytest

from cycnn import nn, ops
from cycnn.errors import NotFiniteError, SettingError, ShapeError
from cycnn.graph import Parameter


def test_a_list_or_a_scalar_stands_for_an_array():
    assert ops.relu([1.0, -2.0]).tolist() == [1, 0]
    assert [ops.relu(np.float32(x)) for x in (-2, 3)] == [0, 3]
    assert ops.multiply(np.ones(2, np.float32), np.float64(2)).dtype == np.float32


@pytest.mark.parametrize("stride", [(2, 2), (1, 3)])
def test_a_setting_may_be_an_array(rng, stride):
    x, weight = rng.random((1, 2, 9, 9)), rng.random((3, 2, 3, 3))
    expected = ops.conv2d(x, weight, stride=stride)
    assert np.array_equal(ops.conv2d(x, weight, stride=np.array(stride)), expected)
    assert np.array_equal(ops.conv2d(x, weight, None, np.array(stride)), expected)
    with pytest.raises(ShapeError, match=r"Conv2d\(.*stride=.*expected 5 channels"):
        nn.Conv2d(5, 3, 3, stride=np.array(stride))(x)


def test_weights_change_in_place_without_a_new_trace():
    layer, x = nn.Linear(2, 1), np.ones((1, 2), np.float32)
    before, structure = layer(x), Parameter.structure
    for parameter in layer.parameters():
        parameter -= 1
        parameter *= 4
    layer.weight /= 2
    layer.bias /= 2
    layer.bias += 1
    np.testing.assert_allclose(layer(x), (before - 3) * 2 + 1, atol=1e-5)
    assert Parameter.structure is structure


def test_forward_cannot_change_a_weight_in_place():
    class Doubled(nn.Linear):
        def forward(self, x):
            weight = self.weight
            weight *= 2
            return ops.linear(x, weight)

    layer = Doubled(2, 2)
    before = layer.weight.copy()
    np.testing.assert_allclose(layer(np.eye(2)), 2 * before.T)
    assert np.array_equal(layer.weight, before)


def test_a_weight_has_the_usual_methods():
    weight = nn.Parameter([1, 3])
    assert (weight.min(), weight.std(), weight.tolist()) == (1, 1, [1, 3])
    assert weight.astype(np.float64).dtype == np.float64


@pytest.mark.parametrize(
    ("dy", "lr", "error"),
    [(np.nan, 0.1, NotFiniteError), (1, np.nan, SettingError), (1, -0.1, SettingError)],
)
def test_a_bad_step_leaves_the_weights(dy, lr, error):
    layer = nn.Linear(2, 1)
    before = layer.weight.copy()
    layer(np.ones((1, 2)), training=True)
    with pytest.raises(error):
        layer.backward([[dy]], lr=lr)
    assert np.array_equal(layer.weight, before)


def test_a_negative_eps_is_refused():
    with pytest.raises(SettingError, match="eps"):
        nn.BatchNorm2d(3, eps=-1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_where_takes_a_boolean_mask(dtype):
    x = np.array([-1, 0, 2], dtype)
    np.testing.assert_array_equal(ops.where(x < 1, x, 7), np.array([-1, 0, 7], dtype), strict=True)


class Tensor:
    """Like another library's array, it hashes by identity."""

    def __init__(self, numbers):
        self.numbers = numbers

    def __array__(self, dtype=None, copy=None):
        return self.numbers


@pytest.mark.parametrize("wrap", [Tensor, memoryview])
def test_another_kind_of_array_is_read_at_each_call(wrap):
    x, numbers = np.ones(2, np.float32), np.ones(2, np.float32)
    other = wrap(numbers)
    assert ops.add(x, other).tolist() == [2, 2]
    numbers += 10
    assert ops.add(x, other).tolist() == [12, 12]
    assert ops.reshape(x, wrap(np.array([2, 1]))).shape == (2, 1)


@pytest.mark.parametrize("number", [float, np.float32])
def test_settings_that_compare_equal_do_not_share_a_plan(number):
    x = np.ones((1, 1, 2, 2), np.float32)
    assert [ops.divide(x, number(zero)).max() for zero in (0.0, -0.0)] == [np.inf, -np.inf]
    ops.max_pool2d(x, 2)
    with pytest.raises(ValueError, match="whole numbers"):
        ops.max_pool2d(x, number(2))


def test_a_subclass_does_not_get_the_plan_of_a_list_of_one_array():
    x = np.zeros((2, 3, 4), np.float32)
    assert ops.concatenate([x], 0).shape == (2, 3, 4)
    assert ops.concatenate(x.view(np.memmap), 0).shape == (6, 4)
