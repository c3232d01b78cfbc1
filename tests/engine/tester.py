"""Compares a function of `cycnn.ops` with the same one of the reference, gradients included."""

import math
from contextlib import contextmanager
from unittest import mock

import numpy as np
import reference

import cycnn
from cycnn import nn, ops
from cycnn.plan.executable import Executable, idle_workspaces

#: Errors allowed, as a share of the largest value.
TOLERANCE = {np.dtype("float32"): 2e-5, np.dtype("float64"): 1e-11}


class Formula(nn.Module):
    """Calls ``function(ops, *inputs, **parameters)``."""

    def __init__(self, function, **weights):
        super().__init__()
        self.function, self.names = function, tuple(weights)
        for name, array in weights.items():
            setattr(self, name, nn.Parameter(array, dtype=array.dtype))

    def forward(self, *inputs):
        return self.function(ops, *inputs, **{name: getattr(self, name) for name in self.names})


@contextmanager
def recorded_kernels():
    """A list of the kernels that run meanwhile, apart from the packing of fixed weights."""
    names, run = [], Executable.run

    def record(plan, *arguments, **options):
        names.extend(getattr(step.kernel, "__name__", step.kernel) for step in plan.steps)
        return run(plan, *arguments, **options)

    with mock.patch.object(Executable, "run", record):
        yield names


@contextmanager
def described(case):
    """Name the case in any failure."""
    try:
        yield
    except Exception as error:
        error.add_note(f"case: {case}")
        raise


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_close(got, expected, tolerance=None, name="output"):
    assert got.shape == np.shape(expected), name
    allowed = (tolerance or TOLERANCE[got.dtype]) * max(np.abs(expected).max(initial=0), 0.1)
    error = np.abs(got - expected).max(initial=0)
    assert error <= allowed, f"{name} is off by {error:.3g}, over {allowed:.3g}"


def draw(rng, spec, dtype, weight=False):
    """An array, or random numbers of a shape. Filters are scaled to keep their sums near 1."""
    if isinstance(spec, tuple):
        spec = rng.standard_normal(spec) / (math.sqrt(math.prod(spec[1:])) if weight else 1)
    return np.asarray(spec, dtype)


def check(function, *inputs, dtype="float32", gradients=True, threads=1, slack=1, **weights):
    """Test ``function(F, *inputs, **weights)``, and return the names of the kernels that ran.

    Inputs and weights are shapes or arrays. With `gradients`, a training call and its backward
    pass follow the inference call. `slack` multiplies the tolerance.
    """
    rng, tolerance = np.random.default_rng(1), TOLERANCE[np.dtype(dtype)] * slack
    arrays = {index: draw(rng, spec, dtype) for index, spec in enumerate(inputs)}
    arrays |= {name: draw(rng, spec, dtype, weight=True) for name, spec in weights.items()}
    xs = [arrays[index] for index in range(len(inputs))]
    exact = {name: array.astype(np.float64) for name, array in arrays.items()}

    def expected(changes):
        given = exact | changes
        return as_tuple(function(reference, *map(given.pop, range(len(inputs))), **given))

    model, wanted = Formula(function, **{name: arrays[name] for name in weights}), expected({})
    cycnn.set_num_threads(threads)
    idle_workspaces.clear()
    shapes = {name: array.shape for name, array in arrays.items()}
    with described(f"{shapes}, {threads} threads"), recorded_kernels() as kernels:
        for training in (False, True)[: 1 + gradients]:
            for got, want in zip(as_tuple(model(*xs, training=training)), wanted, strict=True):
                assert got.dtype == dtype
                assert_close(got, want, tolerance, f"the output with {training=}")
        if gradients:
            upstream = [draw(rng, np.shape(y), dtype) for y in wanted]
            found = dict(enumerate(as_tuple(model.backward(*upstream)))) | model.gradients()
            for name, array in exact.items():
                assert found[name].shape == array.shape
                direction = rng.standard_normal(array.shape)
                moved = expected({name: array + 1e-30j * direction})
                pairs = zip(moved, upstream, strict=True)
                slope = sum(np.vdot(np.imag(y), dy) for y, dy in pairs) * 1e30
                error = abs(np.vdot(found[name], direction) - slope)
                allowed = 5 * tolerance * max(np.linalg.norm(found[name]), 1)
                assert error <= allowed, (
                    f"gradient {name} is off by {error:.3g}, over {allowed:.3g}"
                )
    return kernels


def check_op(name, *shapes, dtype="float32", gradients=True, threads=1, slack=1, **settings):
    """`check` for one operator, whose operands after the first are weights."""

    def function(F, x, **weights):
        return getattr(F, name)(x, *weights.values(), **settings)

    weights = {f"weight{index}": shape for index, shape in enumerate(shapes[1:])}
    options = {"dtype": dtype, "gradients": gradients, "threads": threads, "slack": slack}
    with described(f"{name} {settings}"):
        return check(function, shapes[0], **options, **weights)
