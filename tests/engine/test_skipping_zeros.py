"""Direct convolutions leave out the products of an input that is mostly zeros."""

import numpy as np
import pytest
from tester import Formula, check

import cycnn
from cycnn import kernels
from cycnn.ops.conv.choice import forced_tile


@pytest.fixture
def build(isa):
    with forced_tile(0):
        yield kernels.build_for(np.dtype("float32"))


@pytest.fixture(params=["scattered", "in patches"])
def mostly_zeros(request):
    """The first suits tiles of one row, and the second tiles of four."""

    def make(*shape):
        rng = np.random.default_rng(2)
        x = rng.standard_normal(shape, np.float32)
        if request.param == "scattered":
            return np.maximum(x - 0.8, 0)
        return x * ((rng.random((*shape[:2], 1, 1)) < 0.35) | (x > 2.5))

    return make


def convolution(outputs, inputs, side=1, **options):
    weight = np.random.default_rng(3).standard_normal((outputs, inputs, side, side), np.float32)
    bias = np.linspace(-1, 1, outputs, dtype=np.float32)
    return Formula(lambda F, x, w, b: F.conv2d(x, w, b, **options), w=weight, b=bias)


@pytest.mark.parametrize("spare", [0, 3])
def test_each_width_of_tile(build, mostly_zeros, spare):
    for vectors in (*range(2, 14), 17, 25):
        outputs = vectors * build.lanes - spare
        x = mostly_zeros(2, 32 + 7 * vectors, 3, 5)
        check(lambda F, x, w, b: F.conv2d(x, w, b), x, w=(outputs, x.shape[1], 1, 1), b=(outputs,))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("shape", "side", "options"),
    [
        ((1, 64, 9, 31), 1, {}),
        ((3, 600, 4, 5), 1, {"stride": 2}),
        ((2, 70, 7, 7), 3, {"padding": 1}),
        ((1, 129, 13, 40), 3, {"padding": (0, 1), "stride": 2}),
        ((1, 256, 6, 5), 2, {"padding": 2, "dilation": 2}),
        ((1, 40, 1, 1), 1, {}),
    ],
)
def test_windows_with_a_residual_and_silu(build, mostly_zeros, shape, side, options, threads):
    def layer(F, x, w, b, other):
        return F.silu(F.conv2d(x, w, b, **options) + F.conv2d(x, other, **options))

    weights = (16 * build.lanes, shape[1], side, side)
    check(layer, mostly_zeros(*shape), w=weights, b=weights[:1], other=weights, threads=threads)


@pytest.mark.parametrize("inputs", [64, 100, 1100])
def test_a_pixel_has_the_same_bits_among_zeros_as_among_numbers(build, mostly_zeros, inputs):
    model, x = convolution(12 * build.lanes, inputs), mostly_zeros(1, inputs, 6, 8)
    crowded = x + 1
    crowded[..., 2, 3] = x[..., 2, 3]
    np.testing.assert_array_equal(model(x)[..., 2, 3], model(crowded)[..., 2, 3])


@pytest.mark.parametrize("inputs", [48, 160])
def test_gradients_have_the_same_bits_however_threads_share_panels(build, mostly_zeros, inputs):
    x, found = mostly_zeros(1, inputs, 13, 13), []
    dy = np.random.default_rng(4).standard_normal((1, 8 * build.lanes, 13, 13), np.float32)
    for threads in (1, 2, 8):
        cycnn.set_num_threads(threads)
        model = convolution(dy.shape[1], inputs)
        found.append([model(x, training=True), model.backward(dy), model.gradients()["w"]])
    for other in found[1:]:
        for got, want in zip(other, found[0], strict=True):
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("number", [np.inf, np.nan])
@pytest.mark.parametrize("output", [0, 50, -1])
def test_zero_times_a_weight_that_is_not_finite_is_nan(build, mostly_zeros, number, output):
    model, x = convolution(15 * build.lanes - 1, 100), mostly_zeros(1, 100, 5, 6)
    weights, clean = model.state_dict(), np.ones(15 * build.lanes - 1, bool)
    weights["w"][output, 70], x[:, 70], clean[output] = number, 0, False
    model.load_state_dict(weights)
    y = model(x)[0]
    assert np.isnan(y[output]).all()
    assert np.isfinite(y[clean]).all()


def test_an_infinite_output_gradient_spoils_all_of_its_filter(build, mostly_zeros):
    model, x = convolution(8 * build.lanes, 64), mostly_zeros(1, 64, 14, 14)
    dy = np.ones_like(model(x, training=True))
    dy[0, 3, 2, 2] = np.inf
    model.backward(dy)
    spoiled = ~np.isfinite(model.gradients()["w"])
    assert spoiled[3].all()
    assert spoiled.sum() == 64


def test_nan_in_the_input_is_not_taken_for_zero(build, mostly_zeros):
    model, x = convolution(8 * build.lanes, 64), mostly_zeros(1, 64, 4, 6)
    x[0, 9, 1, 2] = np.nan
    assert np.argwhere(np.isnan(model(x)).all(axis=(0, 1))).tolist() == [[1, 2]]
