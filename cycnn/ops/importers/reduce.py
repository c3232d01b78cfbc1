"""The Reduce family, ArgMax, and the pools that are built on sums."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from cycnn.graph import Value, constant
from cycnn.ops.arithmetic import EXP, IF_POSITIVE, LOG, SQRT
from cycnn.ops.assemble import pad
from cycnn.ops.cold import Cold
from cycnn.ops.exchange import Writer, imports, integers
from cycnn.ops.importers.arithmetic import suits_kernels
from cycnn.ops.importers.layout import listed
from cycnn.ops.layout import along, axis_of, broadcast_to
from cycnn.ops.pool_functions import pool
from cycnn.ops.window import AutoPad, Size, onnx_padding, spatial_rank, window_for

Axes = tuple[int, ...]


class ColdReduction(Cold):
    def to_onnx(self, node: Value, writer: Writer) -> str:
        return writer.node(self.op_type, *node.inputs, integers(*self.axes), noop_with_empty_axes=1)


def _kept(x: Value, axes: Axes) -> tuple[int, ...]:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def _product(x: Value, axes: Axes) -> Value:
    """Halves times halves, whose gradient holds where a factor is zero."""
    if not x.size:
        return broadcast_to(constant(1, x.dtype), _kept(x, axes))
    for axis in axes:
        while (size := x.shape[axis]) > 1:
            x = pad(x, [(0, size % 2 * (a == axis)) for a in range(x.ndim)], value=1)
            half = x.shape[axis] // 2
            x = x[along(axis, slice(half))] * x[along(axis, slice(half, None))]
    return x


def _log_sum_exp(x: Value, axes: Axes) -> Value:
    top = x.max(axes, True)
    top = IF_POSITIVE(abs(top) < math.inf, top, 0)
    return LOG(EXP(x - top).sum(axes, True)) + top


def _root(total: Value, p: int) -> Value:
    """With a gradient of zero at zero."""
    safe = IF_POSITIVE(total, total, 1)
    return IF_POSITIVE(total, SQRT(safe) if p == 2 else safe ** (1 / p), total * 0)


def _extreme(x: np.ndarray, axes: Axes, largest: bool) -> Any:
    limits = np.iinfo(x.dtype) if x.dtype.kind in "iu" else None
    ends = (limits.min, limits.max) if limits else (0, 1) if x.dtype == bool else (-np.inf, np.inf)
    return (np.max if largest else np.min)(x, axes, initial=ends[not largest])


#: Each in NumPy, and with kernels.
_REDUCTIONS: dict[str, tuple[Callable[..., Any], Callable[[Value, Axes], Value]]] = {
    "L1": (lambda x, a: abs(x).sum(a), lambda x, a: abs(x).sum(a, True)),
    "L2": (lambda x, a: np.sqrt((x * x).sum(a)), lambda x, a: _root((x * x).sum(a, True), 2)),
    "LogSum": (lambda x, a: np.log(x.sum(a)), lambda x, a: LOG(x.sum(a, True))),
    "LogSumExp": (lambda x, a: np.logaddexp.reduce(x.astype(float), a), _log_sum_exp),
    "Max": (lambda x, a: _extreme(x, a, True), lambda x, a: x.max(a, True)),
    "Mean": (lambda x, a: x.sum(a) / np.prod(np.take(x.shape, a)), lambda x, a: x.mean(a, True)),
    "Min": (lambda x, a: _extreme(x, a, False), lambda x, a: -(-x).max(a, True)),
    "Prod": (np.prod, _product),
    "Sum": (np.sum, lambda x, a: x.sum(a, True)),
    "SumSquare": (lambda x, a: (x * x).sum(a), lambda x, a: (x * x).sum(a, True)),
}


def _without(y: Value, axes: Axes) -> Value:
    return y.reshape([size for axis, size in enumerate(y.shape) if axis not in axes])


def _import_reduction(name: str) -> None:
    function, kernel = _REDUCTIONS[name]

    @imports(f"Reduce{name}")
    def reduce(
        x: Value,
        given: np.ndarray | None = None,
        *,
        axes: tuple[int, ...] = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        named = listed(given, axes) or range(0 if noop_with_empty_axes else x.ndim)
        axes = tuple(sorted({axis_of(axis, x.ndim) for axis in named}))
        shape = _kept(x, axes)

        def compute(array: np.ndarray) -> np.ndarray:
            return np.reshape(function(array, axes), shape)

        cold = ColdReduction(f"Reduce{name}", compute, shape, x.dtype, axes=axes)
        y = kernel(x, axes) if suits_kernels(x) else cold(x)
        return y if keepdims else _without(y, axes)


def _import_position(op_type: str, function: Callable[..., Any]) -> None:
    @imports(op_type)
    def position(
        x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        axis = axis_of(axis, x.ndim)

        def compute(array: np.ndarray) -> np.ndarray:
            if select_last_index:
                return array.shape[axis] - 1 - function(np.flip(array, axis), axis, keepdims=True)
            return function(array, axis, keepdims=True)

        attributes = ("axis", axis), ("select_last_index", select_last_index)
        y = Cold(op_type, compute, _kept(x, (axis,)), np.dtype("i8"), attributes, axes=(axis,))(x)
        return y if keepdims else _without(y, (axis,))


for _name in _REDUCTIONS:
    _import_reduction(_name)
_import_position("ArgMax", np.argmax)
_import_position("ArgMin", np.argmin)


@imports("GlobalAveragePool")
def _global_average(x: Value) -> Value:
    return x.mean(range(2, x.ndim), True)


@imports("GlobalMaxPool")
def _global_max(x: Value) -> Value:
    return x.max(range(2, x.ndim), True)


@imports("GlobalLpPool")
def _global_norm(x: Value, *, p: int = 2) -> Value:
    return _root((abs(x) ** p).sum(range(2, x.ndim), True), p)


@imports("LpNormalization")
def _unit_length(x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    length = abs(x).sum(axis, True) if p == 1 else _root((x * x).sum(axis, True), 2)
    return x / IF_POSITIVE(length, length, 1)


@imports("LpPool")
def _norm_pool(
    x: Value,
    *,
    kernel_shape: tuple[int, ...],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Size = 1,
    p: int = 2,
    pads: Size = 0,
    strides: Size = 1,
) -> Value:
    rank, size = spatial_rank(x), x.shape[2:]
    window = window_for(size, kernel_shape, strides, dilations, onnx_padding(auto_pad, pads))
    picture = (1, *size)[-2:]
    counts = np.array(window.positions(picture, bool(ceil_mode)))
    # With the zeros written out, every window's sum is its mean times the same count.
    after = ((counts - 1) * window.stride + window.span - picture - window.before).clip(0)
    widths = [(0, 0), (0, 0), *list(zip(window.before, after, strict=True))[-rank:]]
    powers = pad(abs(x) ** p, widths)
    means = pool(rank, False, powers, kernel_shape, strides, 0, dilations, False, False)
    return _root(means * math.prod(kernel_shape), p)
