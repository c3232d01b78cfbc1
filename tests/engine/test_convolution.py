"""Every convolution kernel and its gradients, for each instruction set, precision and algorithm."""

import itertools
from unittest import mock

import numpy as np
import pytest
from geometries import random_conv, random_conv_transpose
from tester import check, check_op

from cycnn import kernels as native
from cycnn import nn
from cycnn.ops.conv.choice import NARROW, STENCIL, forced_tile
from cycnn.ops.packing import Pack


def conv(x, outputs, kernel, name="conv2d", **options):
    kernel = (kernel, kernel) if isinstance(kernel, int) else kernel
    weight = (outputs, x[1] // options.get("groups", 1), *kernel)
    return check_op(name, x, weight, (outputs,), **options)


def winograd_kernels(tile):
    return {"Winograd", "ConvGradient" if tile % 2 else "WinogradGradient"}


def around_vectors(lanes):
    return sorted(
        {1, lanes - 1, lanes, lanes + 1, *(n * lanes + d for n in (2, 3, 4) for d in (0, 1))}
    )


def test_direct_around_each_vector_and_row_edge(lanes, dtype):
    with forced_tile(0):
        for outputs, width in itertools.product(around_vectors(lanes), [1, 4, 7, 9, 17]):
            kernels = conv((2, width % 5 + 1, 3, width), outputs, 3, padding=1, dtype=dtype)
            assert {"Conv", "ConvGradient"} <= set(kernels)
            assert "Winograd" not in kernels


def test_direct_with_every_count_of_pixels_in_each_tile_width(lanes, dtype):
    for vectors, width, spare in itertools.product(
        (1, 2, 3, 4), [*range(1, 10), 13, 14, 17], (0, 1)
    ):
        with forced_tile(0):
            conv(
                (1, 3, 1, width + 1), vectors * lanes - spare, (1, 2), dtype=dtype, gradients=False
            )


def test_depthwise_around_each_vector_edge(lanes, dtype):
    for index, channels in enumerate([2, lanes + 1, 2 * lanes, 2 * lanes + 1, 4 * lanes - 1]):
        x, kernel, stride = (2, channels, 5, 3 + 3 * index), 3 + index % 2 * 2, 1 + index // 3
        options = {"stride": stride, "padding": kernel // 2, "dtype": dtype}
        with forced_tile(0):
            kernels = conv(x, channels, kernel, groups=channels, **options)
        own = {"Depthwise", "DepthwiseGradient"}
        assert (own if channels >= lanes else {"Conv", "LanewiseGradient"}) <= set(kernels)


@pytest.mark.parametrize("kernel", [1, 2, 3, 5, 7, (3, 5), (7, 1)])
def test_depthwise_with_each_unrolled_filter_inside_and_at_the_edges(lanes, dtype, kernel):
    for stride, dilation, channels in [(1, 1, lanes), (2, 1, lanes + 1), (3, 1, 2), (1, 2, lanes)]:
        options = {"stride": stride, "dilation": dilation, "padding": (2, 3, 0, 1)}
        with forced_tile(0):
            conv((1, channels, 15, 29), channels, kernel, groups=channels, dtype=dtype, **options)


@pytest.mark.parametrize(
    ("kernel", "stride"), [(1, 1), (2, 1), (3, 1), (3, 2), (5, 1), (5, 2), (7, 1)]
)
def test_depthwise_with_each_width_and_each_padding_beside_the_centre(lanes, dtype, kernel, stride):
    before, after = (kernel - 1) // 2, kernel // 2
    with forced_tile(0):
        for width, (left, right) in itertools.product(
            range(1, 12), {(before, after), (0, after), (min(before, 1), 0)}
        ):
            x = (1, lanes + 1, 3, width + kernel - 1 - left - right)
            options = {"stride": stride, "padding": (kernel, left, 1, right), "dtype": dtype}
            kernels = conv(x, x[1], kernel, groups=x[1], **options)
            assert {"Depthwise", "DepthwiseGradient"} <= set(kernels)


@pytest.mark.parametrize("kernel", [3, 5, 7, (2, 3), (1, 5)])
def test_depthwise_with_every_size_of_strip_and_shares_of_the_channels(lanes, dtype, kernel):
    windows = [(1, 1), (1, (3, 2)), ((2, 1), 1)] + [(2, 1), ((1, 2), (2, 3))] * (kernel != 7)
    sizes = [(1, 1), (2, 3), (3, 13), (4, 6), (8, 16), (9, 70), (35, 9)]
    for (stride, dilation), (height, width) in itertools.product(windows, sizes):
        channels = 131 if height in (2, 9) else (1 + height % 4 * 4) * lanes + height % 3
        options = {"stride": stride, "dilation": dilation, "padding": "same", "threads": 3}
        x = (1, channels, height, width)
        with forced_tile(0):
            kernels = conv(x, channels, kernel, groups=channels, dtype=dtype, **options)
        assert {"Depthwise", "DepthwiseGradient"} <= set(kernels)


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (5, 1), (2, 1)])
def test_depthwise_pools_around_each_tile_and_strip(lanes, dtype, kernel, stride):
    def layer(F, x, w):
        return F.max_pool2d(F.conv2d(x, w, None, stride, "same", groups=x.shape[1]), 2)

    for index, size in enumerate([(4, 4), (5, 15), (19, 17), (36, 21), (7, 150)]):
        channels = (1 + 5 * (index % 3)) * lanes + index % 2
        options = {"dtype": dtype, "gradients": False, "threads": 1 + index % 3}
        with forced_tile(0):
            kernels = check(layer, (2, channels, *size), w=(channels, 1, kernel, kernel), **options)
        assert set(kernels) - {"Copy"} == {"Depthwise"}


@pytest.mark.parametrize("tile", [0, 4])
def test_few_outputs_fold_the_depth_into_lanes(isa, tile):
    lanes = native.build_for(np.dtype("float32")).lanes
    quarters = [lanes * n // 4 + d for n in (1, 2, 4, 6, 10) for d in (-1, 0, 1)]
    with (
        forced_tile(tile),
        mock.patch.object(Pack, "lower", autospec=True, side_effect=Pack.lower) as spy,
    ):
        for index, outputs in enumerate(filter(None, quarters)):
            for inputs in (22, 24):
                conv((1, inputs, 2, index + 1), outputs, 3, padding=1, gradients=False, slack=5)
    assert {call.args[0].fold for call in spy.call_args_list} == {1, 2, 4}


def test_the_dense_stencil_around_each_tile_edge(lanes, dtype):
    cases = itertools.product([1, 2], [(1, 15), (4, 16), (5, 17), (9, 31), (12, 37)])
    with forced_tile(STENCIL):
        for index, (stride, size) in enumerate(cases):
            x, outputs = (2, index % 4 + 1, *size), lanes - 1 + index % 3
            kernels = conv(x, outputs, 3, stride=stride, padding=1, dtype=dtype, threads=2)
            assert "Stencil" in kernels


@pytest.mark.parametrize("outputs", [1, 2, 3, 4])
def test_narrow_around_each_vector_edge(lanes, dtype, outputs):
    geometries = [
        {"kernel": 3, "padding": 1},
        {"kernel": 1},
        {"kernel": (2, 5), "padding": (0, 3, 1, 2), "stride": (2, 1), "dilation": (1, 2)},
    ]
    with forced_tile(NARROW):
        for index, width in enumerate([4, lanes + 4, 2 * lanes + 1, 2 * lanes, 9 * lanes - 1, 300]):
            x = (2, [1, 3, lanes + 1][index // 2], 2 + 2 * index, width)
            kernels = conv(x, outputs, dtype=dtype, threads=2, **geometries[index % 3])
            assert {"Narrow", "NarrowGradient"} <= set(kernels)
        assert "Narrow" in conv((2, 5, 6, 1), outputs, 3, padding=1, dtype=dtype)


@pytest.mark.parametrize(
    ("inputs", "outputs", "groups"), [(1, 13, 1), (6, 22, 2), (9, 21, 3), (5, 5, 5)]
)
def test_planes_in_and_out_with_any_outputs_and_groups(lanes, dtype, inputs, outputs, groups):
    geometries = [{"kernel": 1}, {"kernel": 1, "stride": (3, 2)}, {"kernel": 3, "padding": (2, 1)}]
    sizes = [(1, 1), (2, lanes - 1), (3, lanes + 1), (19, 4 * lanes), (37, 131)]
    with forced_tile(NARROW):
        for index, (size, geometry) in enumerate(itertools.product(sizes, geometries)):
            options = {"groups": groups, "dtype": dtype, "threads": 1 + index % 4, **geometry}
            assert "Narrow" in conv((2, inputs, *size), outputs, **options)


def test_a_light_layer_on_its_own_turns_no_planes(isa, dtype):
    def model(F, x, other, w, b):
        return F.relu(F.conv2d(x, w, b) + other)

    shapes = {"w": (48, 2, 1, 1), "b": (48,)}
    inputs = (2, 2, 30, 31), (2, 48, 30, 31)
    assert check(model, *inputs, dtype=dtype, gradients=False, **shapes) == ["Narrow"]
    assert "NarrowGradient" in conv(inputs[0], 48, 1, dtype=dtype)


@pytest.mark.parametrize(("side", "tile"), [(3, 2), (3, 4), (3, 6), (4, 5), (5, 2), (5, 4)])
def test_winograd_around_each_tile_edge(lanes, dtype, side, tile):
    cases = [
        ((1, 1, 1, 1), 1, side // 2, 1),
        ((2, lanes + 1, tile + side - 1, 2 * tile + side), lanes - 1, 0, 1),
        ((1, lanes, tile + 1, 3 * tile - 1), 2 * lanes + 1, (2, 0, 1, 3), 2),
        ((3, 3, 4 * tile + 1, 5 * tile), 4 * lanes + 1, "same", 3),
    ]
    with forced_tile(tile):
        for x, outputs, padding, threads in cases:
            kernels = conv(x, outputs, side, padding=padding, dtype=dtype, threads=threads, slack=5)
            assert winograd_kernels(tile) <= set(kernels)
            assert "Conv" not in kernels


@pytest.mark.parametrize(("side", "tile"), [(3, 2), (3, 6), (4, 5), (5, 4)])
def test_winograd_under_dilation(lanes, dtype, side, tile):
    cases = [
        ((1, 3, 1, 2), 4, "same"),
        ((2, lanes, 29, 14), 2, 1),
        ((1, lanes + 1, 40, 75), 3, "same"),
    ]
    with forced_tile(tile):
        for x, dilation, padding in cases:
            options = {"dilation": dilation, "padding": padding, "threads": 2, "slack": 5}
            kernels = conv(x, lanes + 1, side, dtype=dtype, **options)
            assert winograd_kernels(tile) <= set(kernels)


def test_an_odd_winograd_tile_adds_a_residual_and_leaves_pooling_to_others(isa):
    def layer(F, x, r, w):
        y = F.relu(F.conv2d(x, w, padding=2) + r)
        return y, F.max_pool2d(F.conv2d(x, w, padding=1), 2)

    with forced_tile(5):
        kernels = check(layer, (2, 5, 12, 15), (2, 9, 13, 16), w=(9, 5, 4, 4), slack=5)
    assert {"Winograd", "Conv"} <= set(kernels)


@pytest.mark.parametrize("tile", [0, 2, 6])
def test_deep_sums_and_heavy_weights(isa, tile):
    with forced_tile(tile):
        conv((1, 530, 4, 5), 35, 3, padding=1, threads=2, slack=5)


def test_many_blocks_and_tasks(isa, dtype):
    with forced_tile(0):
        conv((2, 5, 37, 41), 9, 3, padding=1, dtype=dtype, threads=3)
    conv((1, 2, 2, 1300), 5, (2, 3), padding=(0, 1), dtype=dtype, threads=2)
    conv((3, 520, 7, 9), 17, 1, dtype=dtype, threads=3)
    conv((2, 19, 33, 35), 19, 3, groups=19, padding=1, dtype=dtype, threads=3)


GEOMETRIES = [
    ((2, 3, 9, 11), 5, (1, 7), {"padding": (0, 3)}),
    ((2, 3, 9, 11), 5, (7, 1), {"padding": (3, 0)}),
    ((1, 3, 9, 11), 5, (2, 4), {"stride": (3, 2), "padding": (1, 0, 0, 2)}),
    ((1, 3, 9, 11), 5, (9, 11), {}),
    ((1, 4, 9, 11), 6, 1, {"stride": 2}),
    ((1, 4, 9, 11), 6, 1, {"padding": 2}),
    ((1, 4, 9, 11), 6, 2, {"stride": 5}),
    ((1, 4, 2, 2), 6, 3, {"padding": 5}),
    ((1, 4, 1, 1), 6, 5, {"padding": 2, "stride": 2}),
    ((2, 4, 9, 11), 6, 3, {"dilation": (2, 3), "padding": "same"}),
    ((2, 4, 9, 11), 6, 3, {"dilation": 2, "stride": 2, "padding": "valid"}),
    ((1, 4, 8, 11), 6, 4, {"stride": 3, "padding": "same"}),
    ((1, 2, 15, 15), 3, 13, {"padding": 6}),
    ((1, 2, 9, 9), 3, 3, {"dilation": 12, "padding": 12}),
    ((2, 6, 7, 7), 10, 3, {"groups": 2, "padding": 1}),
    ((2, 6, 7, 7), 3, 3, {"groups": 3, "stride": 2}),
    ((2, 6, 7, 7), 6, 1, {"groups": 6}),
    ((2, 6, 7, 7), 18, 3, {"groups": 6, "padding": 1, "stride": 2}),
    ((1, 6, 9, 9), 6, 3, {"groups": 6, "padding": 2, "dilation": 2}),
    ((2, 3, 6, 7), 4, 3, {"padding": (2, 1), "padding_mode": "reflect"}),
    ((2, 3, 6, 7), 4, 3, {"padding": (3, 0, 1, 2), "padding_mode": "replicate"}),
    ((2, 3, 6, 7), 4, 4, {"padding": "same", "padding_mode": "circular"}),
    ((2, 3, 29), 5, (5,), {"name": "conv1d", "stride": 2, "padding": 2}),
    ((2, 4, 29), 4, (3,), {"name": "conv1d", "dilation": 4, "groups": 4, "padding": "same"}),
    ((2, 3, 9), 5, (3,), {"name": "conv1d", "padding": 2, "padding_mode": "reflect"}),
]


@pytest.mark.parametrize(("x", "outputs", "kernel", "settings"), GEOMETRIES, ids=str)
def test_geometry(x, outputs, kernel, settings, dtype):
    conv(x, outputs, kernel, dtype=dtype, **settings)


TRANSPOSED = [
    ((2, 3, 4, 5), (3, 5, 3, 3), {}),
    ((2, 3, 4, 5), (3, 5, 2, 2), {"stride": 2}),
    ((2, 3, 4, 5), (3, 5, 4, 4), {"stride": 2, "padding": 1}),
    ((2, 3, 4, 5), (3, 5, 3, 3), {"stride": 2, "padding": 1, "output_padding": 1}),
    ((1, 3, 4, 5), (3, 5, 1, 2), {"stride": (3, 4), "output_padding": (2, 1)}),
    ((1, 3, 1, 1), (3, 5, 4, 4), {}),
    ((1, 3, 9, 9), (3, 5, 3, 3), {"padding": 4}),
    ((1, 4, 4, 5), (4, 3, 3, 2), {"stride": 2, "dilation": 2, "groups": 2}),
    ((1, 4, 4, 5), (4, 1, 3, 3), {"stride": 2, "dilation": 3, "groups": 4}),
    ((2, 3, 11), (3, 2, 5), {"stride": 3, "padding": 2, "output_padding": 1}),
]


@pytest.mark.parametrize(("x", "weight", "settings"), TRANSPOSED, ids=str)
def test_transposed(x, weight, settings, dtype):
    bias = (weight[1] * settings.get("groups", 1),)
    check_op(f"conv_transpose{len(x) - 2}d", x, weight, bias, dtype=dtype, **settings)


@pytest.mark.parametrize("geometry", [random_conv, random_conv_transpose])
def test_random_geometries(isa, dtype, geometry):
    rng = np.random.default_rng(list(f"{isa}{dtype}".encode()))
    for _ in range(30):
        name, shapes, settings = geometry(rng)
        check_op(name, *shapes, dtype=dtype, threads=rng.integers(1, 4), slack=5, **settings)


@pytest.mark.parametrize(("outputs", "groups"), [(8, 1), (2, 1), (8, 8)])
def test_a_large_bias_does_not_round_the_products_away(isa, outputs, groups):
    layer = nn.Conv2d(8, outputs, 7, groups=groups)
    # Each product is under half a unit in the bias's last place.
    layer.weight[...], layer.bias[...] = 2.0**-15, 1024
    y = layer(np.ones((1, 8, 8, 40), np.float32))
    np.testing.assert_array_equal(y, np.float32(1024 + layer.weight[0].size * 2.0**-15))
