"""Kernels and fusions that only some sizes and sequences of operators reach."""

import itertools
from functools import partial

import numpy as np
import pytest
import reference
from tester import Formula, assert_close, check, check_op, described

import cycnn
from cycnn.ops.conv.choice import NARROW, forced_tile


def test_products_with_few_rows_or_columns(lanes, dtype):
    def model(F, x, r, w, b):
        return F.tanh(F.linear(x, w, b) + r)

    ran = set()
    for (rows, columns), depth in itertools.product(
        [(1, 1), (1, 2), (9, 3), (40, 4), (1, lanes + 1), (2, 70)],
        [1, lanes - 1, 4 * lanes, 5 * lanes + 1, 2051],
    ):
        weights = {"w": (columns, depth), "b": (columns,)}
        ran.update(check(model, (rows, depth), (rows, columns), dtype=dtype, threads=3, **weights))
    assert "Dot" in ran


@pytest.mark.parametrize(("tile", "groups"), [(0, 1), (0, 19), (2, 1), (4, 1), (6, 1)])
def test_a_relu_gates_the_gradient_of_the_sums_after_it(isa, dtype, tile, groups):
    def model(F, x, w, v):
        first = F.relu(F.conv2d(x, w, padding=1, groups=groups))
        second = F.relu(F.conv2d(first, w, padding=1, groups=groups) + first)
        third = F.relu(F.conv2d(second, w, stride=2, groups=groups))
        return F.linear(F.relu(F.linear(third.reshape(2, -1), v)), v[:3, :21])

    with forced_tile(tile):
        weights = {"w": (19, 19 // groups, 3, 3), "v": (21, 19 * 3 * 4)}
        check(model, (2, 19, 7, 9), dtype=dtype, threads=2, slack=5, **weights)


@pytest.mark.parametrize(
    "window", [(2,), (3,), (2, 1), (3, 2, 1), (2, 2, 0, 1, True), (2, 3, 1, 2)], ids=str
)
def test_batch_statistics_then_relu_and_max_pooling(lanes, dtype, window, rng):
    def model(F, x, w, b):
        return F.max_pool2d(F.relu(F.batch_norm(x, None, None, w, b)), *window)

    for channels, threads in [(3, 1), (lanes, 2), (2 * lanes + 1, 3)]:
        # A negative weight turns the maximum into a minimum, and zero makes every window a tie.
        w = np.resize([1.5, -0.7, 0], channels)
        b = np.resize([0.3, 0.2, 0.4, -0.3, -0.1], channels)
        with described(window):
            check(model, (3, channels, 9, 11), dtype=dtype, threads=threads, w=w, b=b)


def test_vectors_that_repeat_along_a_slab(isa, dtype):
    def model(F, x, a, b):
        return x * a + b, (x * x * b).sum(0)

    for width, rows in itertools.product([2, 4, 8, 16, 32, 64, 256, 512], [1, 3, 67, 300]):
        check(model, (rows, width), dtype=dtype, threads=2, a=(width,), b=(width,))


def test_arrays_too_large_for_the_cache(isa):
    def model(F, x, w, a):
        y = F.tanh(F.batch_norm(F.conv2d(x, w, padding=1), None, None, a, a))
        return F.avg_pool2d(y, 3, 2), y

    check(model, (5, 8, 67, 63), threads=2, slack=5, w=(32, 8, 3, 3), a=(32,))
    check_op("max_pool2d", (3, 33, 67, 63), kernel_size=2, threads=2)
    check_op("linear", (700, 300), (260, 300), threads=2)


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
def test_large_windows_pool_across_and_then_down(name, dtype):
    for settings in ({"stride": 1}, {"stride": (1, 3), "ceil_mode": True}):
        options = {"kernel_size": (9, 7), "padding": (4, 2), "dtype": dtype, **settings}
        assert check_op(name, (2, 5, 13, 14), gradients=False, **options).count("Pool") == 2
        check_op(name, (2, 5, 13, 14), **options)


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
@pytest.mark.parametrize(
    "window", [(2, 2, 0), (3, 1, 1), (3, 2, 1), ((2, 4), (3, 2), (1, 2))], ids=str
)
def test_long_rows_of_planes_are_pooled_as_they_lie(name, window, lanes, dtype):
    for extra, ceil_mode in itertools.product([4, 5, 2 * lanes + 3], [False, True]):
        settings = dict(zip(("kernel_size", "stride", "padding"), window, strict=True))
        options = {"ceil_mode": ceil_mode, "dtype": dtype, "threads": 3, **settings}
        x = (2, 3, 5, 16 * lanes + extra)
        assert check_op(name, x, gradients=False, **options) == ["Pool"]
        check_op(name, x, **options)


def test_a_long_row_keeps_a_nan_in_every_window_that_holds_it(isa):
    x = np.zeros((1, 1, 1, 300), np.float32)
    x[..., [0, 151, 299]] = np.nan
    y = cycnn.nn.MaxPool2d((1, 3), (1, 2), (0, 1))(x)
    assert np.flatnonzero(np.isnan(y)).tolist() == [0, 75, 76, 149]


def test_groups_of_planes_are_normalised_in_one_step(lanes, dtype):
    def model(F, x, w, b):
        return F.group_norm(x, 3, w, b)

    for size in [(), (1,), (lanes - 1,), (3, lanes), (5, 4 * lanes + 1)]:
        options = {"dtype": dtype, "threads": 3, "w": (12,), "b": (12,)}
        assert check(model, (2, 12, *size), gradients=False, **options) == ["GroupNorm"]
        check(model, (2, 12, *size), **options)


def test_neither_a_large_mean_nor_an_odd_plane_cancels_a_groups_variance(isa, rng):
    x = rng.standard_normal((1, 16, 40, 40), np.float32) + 1000
    x[:, 8] += 50
    assert_close(cycnn.nn.GroupNorm(2, 16)(x), reference.group_norm(np.float64(x), 2), 1e-4)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_planes_are_enlarged_as_they_lie(mode, lanes, dtype, rng):
    layer = cycnn.nn.Upsample(scale_factor=2, mode=mode)
    for shape in [(1, 1, 3, 2), (2, 3, 5, lanes + 1), (1, 7, 9, 5 * lanes + 1)]:
        x = rng.standard_normal(shape, dtype)
        expected = np.float64(x)
        for axis in (2, 3):
            places = np.arange(shape[axis])
            at = places.repeat(2) if mode == "nearest" else np.arange(2 * shape[axis]) / 2 - 0.25
            expected = np.apply_along_axis(partial(np.interp, at, places), axis, expected)
        assert_close(layer(x), expected)
        assert {step.kernel for step in cycnn.profile(layer, x, repeats=1).steps} == {"Blend"}


def test_every_other_column(lanes, dtype):
    for width in (2 * lanes - 2, 2 * lanes - 1, 2 * lanes + 2, 6 * lanes + 1):
        check(lambda F, x: (x[:, ::2], x[::2, 1::2]), (3, width), dtype=dtype)


@pytest.mark.parametrize(
    ("kernel", "stride", "padding"),
    [(7, 2, 3), (5, 2, 2), (6, 2, 2), (11, 4, 2), (9, 3, (0, 4, 7, 1)), (8, 2, 0)],
)
def test_a_large_strided_window_runs_as_winograd_over_its_phases(dtype, kernel, stride, padding):
    ran = []
    for channels, extra in itertools.product([3, 12], [0, 1]):
        size = 24 * stride - extra, 36 * stride + 1
        shapes = (2, channels, *size), (64, channels, kernel, kernel), (64,)
        options = {"stride": stride, "padding": padding, "dtype": dtype, "slack": 2}
        ran += check_op("conv2d", *shapes, gradients=False, **options)
    check_op("conv2d", *shapes, threads=2, **options)
    assert "Winograd" in ran


@pytest.mark.parametrize("place", [0, 1, 2])
def test_enlarged_channels_meet_a_1x1_window_while_they_are_small(dtype, place, rng):
    def model(F, small, x, w, b):
        parts = [x, F.relu(x[:, :3])]
        parts.insert(place, F.interpolate(small, scale_factor=2, mode="bilinear"))
        joined = F.concatenate(parts, 1)
        return F.relu(F.conv2d(joined, w, b)), joined

    arrays = [rng.standard_normal(shape, dtype) for shape in [(2, 40, 3, 4), (2, 5, 6, 8)]]
    w, b = rng.standard_normal((7, 48, 1, 1), dtype), rng.standard_normal(7, dtype)
    layer = Formula(model, w=w, b=b)
    y, joined = layer(*arrays)
    assert_close(y, reference.relu(reference.conv2d(*map(np.float64, (joined, w, b)))))
    products = sum(step.multiply_adds for step in cycnn.profile(layer, *arrays).steps)
    assert products == y.size * (8 + 40 // 4)


def test_numbers_and_sums_that_vary_by_row(lanes, dtype):
    def model(F, x, a, b):
        return x * a + b, (x * x * a).sum(2), (x * a).sum((0, 2))

    for vectors, extra in itertools.product([7, 23, 24, 29, 150], [0, 3]):
        width = vectors * lanes + extra
        check(model, (3, 5, width), dtype=dtype, threads=2, a=(5, 1), b=(width,))


def test_pixels_that_no_strided_window_covers_change_nothing(rng):
    layer, x = cycnn.nn.Conv2d(16, 64, 7, stride=2), rng.random((1, 16, 64, 64), np.float32)
    expected = layer(x)
    x[:, :, -1] = x[..., -1] = np.nan
    np.testing.assert_array_equal(layer(x), expected)
    assert "Winograd" in [step.kernel for step in cycnn.profile(layer, x, repeats=1).steps]


def test_a_flat_picture_with_a_border_keeps_its_digits_in_group_norm(isa):
    x = np.full((1, 1, 1024, 512), 0.9, np.float32)
    x[:, :, :128] = 0
    assert_close(cycnn.nn.GroupNorm(1, 1)(x), reference.group_norm(np.float64(x), 1), 1e-6)


@pytest.mark.parametrize(("outputs", "kernel", "stride"), [(2, 1, 1), (64, 1, 2), (2, 3, 1)])
def test_planes_of_an_empty_batch_and_their_shape_in_a_profile(outputs, kernel, stride):
    layer = cycnn.nn.Conv2d(4, outputs, kernel, stride, kernel // 2)
    x, shape = np.zeros((1, 4, 8, 64), np.float32), (outputs, 8 // stride, 64 // stride)
    with forced_tile(NARROW):
        assert layer(x[:0]).shape == (0, *shape)
        step = cycnn.profile(layer, x, repeats=1).steps[-1]
    assert (step.kernel, step.shape) == ("Narrow", (1, *shape))


def test_a_reshaped_result_that_has_another_use_is_computed_once():
    def model(F, x, w):
        y = F.conv2d(x, w)
        return y.reshape(1, -1), y.mean((2, 3))

    kernels = check(model, (1, 2, 32, 64), w=(48, 2, 1, 1), gradients=False)
    assert kernels.count("Narrow") + kernels.count("Conv") == 1
