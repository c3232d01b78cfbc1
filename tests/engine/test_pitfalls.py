"""Small inputs with known answers, each a kind of fault that some runtime has shipped."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from small_networks import pictures
from tester import Formula, check_op

import cycnn
from cycnn import nn, ops
from cycnn.ops.conv.choice import forced_tile

nan, inf = np.nan, np.inf


def ones(*shape):
    return np.ones(shape, np.float32)


def picture(rows):
    return np.array(rows, np.float32)[None, None]


def counting(side):
    return picture(np.arange(1, side * side + 1).reshape(side, side))


def square(*numbers):
    return np.outer(numbers, numbers)


BOX = ones(1, 1, 3, 3)
ANSWERS = {
    "no window lies wholly in padding": (
        lambda x: ops.max_pool2d(x, 2, 2, 1, ceil_mode=True),
        counting(5),
        [[1, 3, 5], [11, 13, 15], [21, 23, 25]],
    ),
    "an overhang is not counted": (
        lambda x: ops.avg_pool2d(x, 3, 2, ceil_mode=True),
        counting(4),
        [[6, 7.5], [12, 13.5]],
    ),
    "uneven padding is counted": (
        lambda x: ops.avg_pool2d(x, 2, 1, (0, 0, 1, 1)),
        ones(1, 1, 2, 2),
        square(1, 0.5),
    ),
    "same padding with dilation": (
        lambda x: ops.conv2d(x, BOX, padding="same", dilation=2),
        ones(1, 1, 4, 5),
        [[4, 4, 6, 4, 4]] * 4,
    ),
    "same padding after": (
        lambda x: ops.conv2d(x, BOX, stride=2, padding="same"),
        counting(4),
        [[54, 45], [72, 54]],
    ),
    "same padding before": (
        lambda x: ops.conv2d(x, BOX, stride=2, padding="same_lower"),
        counting(4),
        [[14, 30], [57, 99]],
    ),
    "explicit padding is zeros": (
        lambda x: ops.max_pool2d(ops.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), 2),
        -ones(1, 1, 2, 2),
        square(0, 0),
    ),
    "a pool's padding is not zeros": (
        lambda x: ops.max_pool2d(x, 2, padding=1),
        -ones(1, 1, 2, 2),
        -square(1, 1),
    ),
    "a maximum of minus infinity": (lambda x: ops.max_pool2d(x, 2), -inf * ones(1, 1, 2, 2), -inf),
    "groups with two filters each": (
        lambda x: ops.conv2d(x, BOX * np.float32([1, 2, 3, 4]).reshape(4, 1, 1, 1), groups=2),
        BOX * np.float32([1, 10]).reshape(2, 1, 1),
        np.reshape([9, 18, 270, 360], (4, 1, 1)),
    ),
    "dilated depthwise": (
        lambda x: ops.conv2d(x, ones(3, 1, 3, 3), padding=2, dilation=2, groups=3),
        ones(1, 3, 5, 5),
        [square(2, 2, 3, 2, 2)] * 3,
    ),
    "transposed with same padding": (
        lambda x: ops.conv_transpose2d(x, BOX, stride=2, padding="same"),
        BOX,
        square(1, 1, 2, 1, 2, 1),
    ),
    "output padding gets the bias": (
        lambda x: ops.conv_transpose2d(x, BOX, ones(1) / 2, 2, 1, 1),
        ones(1, 1, 2, 2),
        square(1, 2, 1, 1) + 0.5,
    ),
}


@pytest.mark.parametrize("name", ANSWERS)
def test_known_answer(name, isa):
    function, x, answer = ANSWERS[name]
    assert_allclose(Formula(lambda F, x: function(x))(x)[0], np.array(answer, ndmin=3), rtol=1e-6)


def test_relu_keeps_nan_in_every_lane(isa, dtype):
    x = np.tile(np.array([nan, -1, 0, 1, inf], dtype), 17).reshape(1, -1, 1, 1)
    fused = Formula(lambda F, x, w: F.relu(F.conv2d(x, w, groups=85)), w=ones(85, 1, 1, 1))
    for model in (nn.ReLU(), fused.astype(dtype)):
        assert_array_equal(model(x).ravel(), [nan, 0, 0, 1, inf] * 17)
    dense = Formula(lambda F, x, w: F.relu(F.conv2d(x, w)), w=ones(35, 1, 1, 1)).astype(dtype)
    assert_array_equal(dense(x.reshape(1, 1, 1, -1))[0, :, 0], [[nan, 0, 0, 1, inf] * 17] * 35)


@pytest.mark.parametrize("place", range(4))
def test_a_maximum_keeps_nan(isa, dtype, place):
    x = np.tile(np.roll(np.array([nan, 3, 2, 1], dtype), place).reshape(2, 2), (1, 19, 1, 1))
    fused = nn.Sequential(nn.Conv2d(19, 19, 1), nn.MaxPool2d(2)).astype(dtype)
    for model in (nn.MaxPool2d(2), fused, Formula(lambda F, x: x.max((2, 3)))):
        assert np.isnan(model(x)).all()


def test_groups_do_not_leak(isa):
    for channels in range(1, 18):
        layer = nn.Conv2d(2 * channels, 16, 1, groups=2, bias=False)
        layer.weight[...] = 1
        x = np.zeros((1, 2 * channels, 1, 1), np.float32)
        x[0, -1] = 1
        assert_array_equal(layer(x).ravel(), [0] * 8 + [1] * 8)
        check_op("conv2d", (1, 2 * channels, 3, 4), (2 * channels, channels, 2, 2), groups=2)


def test_folding_keeps_the_convolution_for_its_other_users():
    def branches(F, x):
        y = F.conv2d(x, 2 * ones(1, 1, 1, 1), 3 * ones(1))
        return y, F.batch_norm(y, ones(1), 4 * ones(1), 4 * ones(1), ones(1), eps=0)

    x = ones(1, 1, 1, 1)
    assert Formula(lambda F, x: branches(F, x)[1])(x).item() == 9
    assert Formula(lambda F, x: F.add(*branches(F, x)))(x).item() == 14
    assert [y.item() for y in Formula(branches)(x)] == [5, 9]


def test_pixels_that_a_stride_skips_get_no_gradient(isa):
    layer = nn.Conv2d(9, 3, 5, stride=3, padding=1)
    layer.weight[...] = 1
    row = layer.backward(np.ones_like(layer(ones(1, 9, 32, 32), training=True)))[0, 0, 0]
    assert_array_equal(row[:5], [3, 3, 6, 6, 3])
    assert_array_equal(row[-6:], [6, 6, 3, 3, 3, 0])


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_threads_lose_none_of_a_weight_gradient(threads):
    cycnn.set_num_threads(threads)
    layer = nn.Conv2d(4, 8, 1, stride=2)
    layer.backward(np.ones_like(layer(ones(32, 4, 32, 32), training=True)))
    assert_array_equal(layer.gradients()["weight"], 8192 * ones(8, 4, 1, 1))


@pytest.mark.parametrize("fused", [False, True])
def test_a_tie_sends_its_gradient_to_the_first(isa, fused):
    model = nn.Sequential(nn.MaxPool2d(2))
    if fused:
        model[:0] = nn.Conv2d(19, 19, 1, groups=19, bias=False), nn.ReLU()
        model[0].weight[...] = 1
    dx = model.backward(np.ones_like(model(ones(1, 19, 2, 4), training=True)))
    assert_array_equal(dx, np.tile([[1, 0], [0, 0]], (1, 19, 1, 2)))


def test_a_huge_filter_needs_no_matrix_of_patches():
    x, weight = ones(1, 3, 425, 620), ones(3, 3, 65, 65)
    tracemalloc.start()
    try:
        y = ops.conv2d(x, weight)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_array_equal(y, 12675 * ones(1, 3, 361, 556))
    assert peak < 32 * 2**20


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


LAYOUTS = {
    "transposed": lambda x: x.swapaxes(1, 3).copy().swapaxes(1, 3),
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "strided": lambda x: x.repeat(2, -1)[..., ::2],
    "Fortran": np.asfortranarray,
    "read-only": read_only,
    "unaligned": lambda x: np.frombuffer(b" " + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "big-endian": lambda x: x.astype(">f4"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_any_layout_gives_the_result_of_its_contiguous_copy(name, rng):
    def results(arrange):
        layer = nn.Conv2d(3, 4, 3, bias=False)
        layer.load_state_dict({"weight": arrange(weight)})
        layer(arrange(x), training=True)
        return (
            layer.backward(arrange(dy)),
            layer(arrange(x)),
            ops.conv2d(*map(arrange, (x, weight))),
        )

    x, weight, dy = (pictures(rng, *s) for s in [(2, 3, 6, 7), (4, 3, 3, 3), (2, 4, 4, 5)])
    for got, wanted in zip(results(LAYOUTS[name]), results(np.copy), strict=True):
        assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("threads", [1, 3])
def test_denormals_are_flushed_on_every_thread_and_only_inside_a_call(threads, isa):
    cycnn.set_num_threads(threads)
    layer = nn.Conv2d(16, 16, 3, bias=False)
    layer.weight[...] = 1e-41
    with forced_tile(0):
        assert not layer(1e20 * ones(4, 16, 64, 64)).any()
    assert (np.float32(1e-41) * np.float32(2)).view(np.uint32) > 0
