"""Products, pointwise programs, reductions, copies, softmax, pooling and normalisation."""

import itertools
import math

import numpy as np
import pytest
import reference
from geometries import numbers, pick, random_pool
from small_networks import ACTIVATIONS
from tester import TOLERANCE, Formula, check, check_op, described

from cycnn.ops.norm import Normalise


def product(F, a, b):
    return F.matmul(a, b)


def test_gemm_around_each_tile_edge(lanes, dtype):
    columns = [1, lanes - 1, lanes, lanes + 1, 2 * lanes, 3 * lanes - 1, 4 * lanes, 4 * lanes + 1]
    for rows, count in itertools.product([*range(1, 10), 13, 17], columns):
        shapes = (rows, 1 + (rows + count) % 7), (1 + (rows + count) % 7, count)
        assert "Gemm" in check(product, *shapes, dtype=dtype, gradients=False)


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "threads"),
    [(7, 512, 9, 1), (7, 513, 33, 1), (1, 1100, 70, 2), (131, 1030, 67, 3), (600, 5, 530, 2)],
)
def test_gemm_in_slices_and_tasks(isa, dtype, rows, depth, columns, threads):
    shapes = (rows, depth), (columns, depth), (columns,)
    assert "Gemm" in check_op("linear", *shapes, dtype=dtype, threads=threads)


PRODUCTS = {
    "transposed left": (lambda F, a, b: a.T @ b, (5, 7), (5, 19)),
    "transposed right": (lambda F, a, b: a @ b.T, (7, 5), (19, 5)),
    "transposed result": (lambda F, a, b: (a @ b).T, (7, 5), (5, 19)),
    "strided": (lambda F, a, b: a[::2, ::-1] @ b[1:, ::3], (7, 5), (6, 19)),
    "with itself": (lambda F, a: a @ a.T, (7, 5)),
    "vector on the left": (product, (5,), (3, 5, 4)),
    "vector on the right": (product, (3, 4, 5), (5,)),
    "two vectors": (product, (37,), (37,)),
    "stacks": (product, (2, 3, 4, 5), (2, 3, 5, 6)),
    "broadcast stacks": (product, (2, 1, 4, 5), (3, 5, 6)),
    "linear on a stack": (lambda F, *xs: F.linear(*xs), (2, 3, 5), (7, 5), (7,)),
}

ARITHMETIC = {
    "sum": (lambda F, a, b: a + b - 2, (3, 1, 37), (5, 1)),
    "product": (lambda F, a, b: -a * b * a, (3, 5, 37), (37,)),
    "quotient": (lambda F, a, b: a / (b * b + 1) + 2 / (a * a + 1), (3, 37), (3, 1)),
    "scalars": (lambda F, a, b: a * b + b, (), ()),
    "extremes": (lambda F, a, b: F.maximum(a, b) + 2 * F.minimum(a, b), (3, 37), (37,)),
    "exp and log": (lambda F, a: F.exp(a) + F.log(a * a + 0.1), (3, 37)),
    "roots": (lambda F, a: F.sqrt(F.absolute(a) + 0.1) + F.erf(a), (3, 37)),
    "powers": (lambda F, a, b: (a * a + 1) ** b + a**2 + a**3, (3, 37), (37,)),
    "clip": (lambda F, a: F.clip(a, -0.5, 0.25), (3, 37)),
    "tanh gelu": (lambda F, a: F.gelu(a, "tanh"), (3, 37)),
    "prelu": (lambda F, a, b, c: F.prelu(a, b) + F.prelu(a, c), (2, 5, 3, 7), (5,), (1,)),
    "mixed layouts": (lambda F, a, b: a * b.transpose(2, 0, 1), (5, 19, 35), (19, 35, 5)),
    "many operands": (lambda F, *xs: sum(x * y for x in xs for y in xs[:2]), *[(37,)] * 20),
    "long chain": (lambda F, a: sum(F.tanh(a * n) for n in range(1, 40)), (37,)),
    "reduction, then reuse": (lambda F, a: a / F.exp(a).sum(1, keepdims=True), (3, 37, 5)),
}

COPIES = {
    "slices": (lambda F, a: a[1:, ::-2, None, 3], (4, 9, 5, 19)),
    "reshaped transpose": (lambda F, a: a.transpose(1, 0, 2).reshape(15, -1), (6, 5, 7)),
    "large transpose": (lambda F, a: a.T, (131, 67)),
    "broadcast": (lambda F, a: F.broadcast_to(a, (4, 3, 5, 19)), (3, 1, 19)),
    "concatenation": (lambda F, a, b: F.concatenate([a, b * 2, a], 1), (2, 3, 7), (2, 17, 7)),
    "nested": (lambda F, a: F.concatenate([F.concatenate([a * 2, a * 2], 1)] * 2, 0), (2, 3)),
    "the same output twice": (lambda F, a: (a * 2, a * 2, a), (2, 19)),
    "zeros": (lambda F, a: F.pad(a, [(0, 1), (2, 0), (3, 4)]), (2, 3, 7)),
    "reflected": (lambda F, a: F.pad(a, [(0, 1), (2, 0), (3, 4)], "reflect"), (2, 3, 7)),
    "replicated": (lambda F, a: F.pad(a, [(0, 1), (5, 0), (3, 4)], "replicate"), (2, 3, 7)),
    "circular": (lambda F, a: F.pad(a, [(0, 1), (2, 0), (3, 4)], "circular"), (2, 3, 7)),
}

NORMS = {
    "batch": (lambda F, x, w, b: F.batch_norm(x, None, None, w, b), (3, 19, 5, 7), (19,), (19,)),
    "batch of rows": (lambda F, x: F.batch_norm(x, None, None), (9, 5)),
    "batch, channels last": (
        lambda F, x: F.batch_norm(x.transpose(0, 3, 1, 2), None, None),
        (3, 15, 14, 19),
    ),
    "stored": (lambda F, x, m, v: F.batch_norm(x, m, v * v + 0.1), (2, 5, 9), (5,), (5,)),
    "group": (lambda F, x, w, b: F.group_norm(x, 3, w, b), (2, 6, 5, 7), (6,), (6,)),
    "group, channels last": (lambda F, x: F.group_norm(x.transpose(0, 3, 1, 2), 2), (2, 5, 7, 18)),
    "instance": (lambda F, x, w, b: F.instance_norm(x, w, b), (2, 5, 23, 25), (5,), (5,)),
}

FORMULAS = PRODUCTS | ARITHMETIC | COPIES | NORMS


@pytest.mark.parametrize("name", FORMULAS)
def test_formula(name, isa, dtype):
    check(*FORMULAS[name], dtype=dtype)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation(name, isa, dtype, rng):
    check_op(name, rng.uniform(-8, 8, 1061), dtype=dtype)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_of_extreme_numbers(name, isa, dtype):
    magnitudes = [0, 1e-20, 1e-4, 3, 6, 20, 87, 89, 104, 700, 750, 1e10, 1e30, np.nan]
    x = np.outer([1, -1], magnitudes).astype(dtype)
    got = Formula(lambda F, x: getattr(F, name)(x))(x)
    wanted = getattr(reference, name)(x.astype(np.float64))
    np.testing.assert_allclose(got, wanted, rtol=TOLERANCE[dtype], atol=TOLERANCE[dtype])


def test_logarithm_and_error_function_to_the_last_digits(isa, dtype):
    info = np.finfo(dtype)
    x = np.concatenate([np.geomspace(info.tiny, info.max / 2, 2001), np.linspace(0.5, 6, 2001)])
    x = np.append(x, [0, -1, np.inf, -np.inf, np.nan, info.max]).astype(dtype)
    with np.errstate(all="ignore"):
        wanted = np.log(x.astype(np.float64))
    np.testing.assert_allclose(Formula(lambda F, x: F.log(x))(x), wanted, rtol=4 * info.eps)
    wanted = list(map(math.erf, x.tolist()))
    got = Formula(lambda F, x: F.erf(x))(x)
    np.testing.assert_allclose(got, wanted, rtol=0, atol=8 * info.eps)
    np.testing.assert_allclose(got, wanted, rtol=TOLERANCE[dtype])


def test_layer_norm_around_each_vector_edge(lanes, dtype, rng):
    def model(F, x, w, b):
        if F is reference:
            centred = x - x.mean(-1, keepdims=True)
            return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 0.01) * w + b
        return Normalise((2,), 0.01)(x, w, b)

    for rows, width in enumerate([1, lanes - 1, lanes, 2 * lanes + 1, 9 * lanes, 700], 1):
        x = rng.standard_normal((3, rows, width)) + 20
        assert "LayerNorm" in check(
            model, x, dtype=dtype, threads=2, slack=5, w=(width,), b=(width,)
        )


def test_pointwise_around_each_vector_and_slab_edge(lanes, dtype):
    for size in (1, lanes - 1, lanes, lanes + 1, 4 * lanes + 1, 511, 512, 513, 1025, 70_001):
        model = (lambda F, a, b: (a * b + a, (a * b).sum()), (size,), (size,))
        check(*model, dtype=dtype, gradients=False, threads=3, slack=5)


def random_layout(rng, sizes):
    shape = tuple(pick(rng, *sizes) for _ in range(numbers(rng, 1, 6)))
    while np.prod(shape) > 100_000:
        shape = shape[1:]
    steps = tuple(slice(None, None, pick(rng, 1, 1, 1, -1, 2)) for _ in shape)
    return shape, steps, tuple(rng.permutation(len(shape)).tolist())


def test_reductions_over_any_axes_and_layouts(isa, dtype):
    rng = np.random.default_rng(list(f"{isa}{dtype}".encode()))
    for _ in range(20):
        shape, steps, order = random_layout(rng, [1, 2, 3, 5, 8, 17, 33, 515])
        axes = tuple(a for a in order if rng.random() < 0.5) or (0,)
        kind, keep = pick(rng, "sum", "mean", "max"), pick(rng, False, True)

        def reduce(F, x, steps=steps, order=order, axes=axes, kind=kind, keep=keep):
            return getattr((x[steps] * 2).transpose(order), kind)(axes, keepdims=keep)

        with described((steps, order, kind, axes)):
            check(reduce, shape, dtype=dtype, threads=numbers(rng, 1, 3), slack=5)


def test_copies_of_any_rank(isa, dtype):
    rng = np.random.default_rng(list(f"{isa}{dtype}".encode()))
    for _ in range(20):
        shape, steps, order = random_layout(rng, [1, 2, 3, 4, 7, 8, 16, 17, 67])
        x = rng.standard_normal(shape).astype(dtype)
        model = Formula(lambda F, x, steps=steps, order=order: x[steps].transpose(order))
        with described((shape, steps, order)):
            np.testing.assert_array_equal(model(x), x[steps].transpose(order))


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(name, lanes, dtype, rng):
    for shape in [(3, 1), (3, lanes - 1), (2, lanes), (300, 2 * lanes + 1), (2, 1001)]:
        check_op(name, shape, dtype=dtype, threads=2)
    for axis in (0, 1):
        check_op(name, (3, 5, lanes + 1), axis=axis, dtype=dtype)
    check_op(name, rng.standard_normal((4, 19)) * 300 - 2000, dtype=dtype, gradients=False)


def test_pooling_around_each_vector_edge(lanes, dtype):
    for channels in (1, lanes, lanes + 1, 4 * lanes + 1):
        for name in ("max_pool2d", "avg_pool2d"):
            shape = (2, channels, 13, 12)
            settings = {"kernel_size": 3, "stride": 2, "padding": 1}
            kernels = check_op(name, shape, dtype=dtype, threads=3, **settings)
            assert {"Pool", "PoolGradient"} <= set(kernels)


def test_random_pooling(isa, dtype):
    rng = np.random.default_rng(list(f"{isa}{dtype}".encode()))
    for _ in range(20):
        name, shapes, settings = random_pool(rng)
        check_op(name, *shapes, dtype=dtype, threads=numbers(rng, 1, 3), **settings)


def test_a_large_mean_does_not_cancel_the_variance(isa, rng):
    x = rng.standard_normal((8, 3, 20, 20)) + 1000
    check(lambda F, x: F.batch_norm(x, None, None), x, slack=20)


def test_an_odd_first_pixel_does_not_cancel_the_variance(rng):
    x = rng.standard_normal((64, 2, 64, 64)) * 0.01 + 1
    x[0, :, 0, 0] = 0
    check(lambda F, x: F.batch_norm(x, None, None), x, gradients=False, slack=10)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_across_planes_and_on_short_rows(name, isa, dtype):
    for shape, axis in [((2, 3, 5, 7), 1), ((3, 19, 2), 1), ((70, 2), 1), ((2, 5, 900), 0)]:
        check_op(name, shape, axis=axis, dtype=dtype, threads=2)


def test_long_rows_with_a_number_for_each(isa, dtype):
    for width in (512, 577, 1500):
        check(lambda F, x, w: x * w, (2, 3, width), w=(3, 1), dtype=dtype, threads=2)
        check(lambda F, x: x.sum((0, 2)), (2, 3, width), dtype=dtype, threads=2)
        check(lambda F, x, w: F.group_norm(x, 2, w, w), (2, 4, width), w=(4,), dtype=dtype)
