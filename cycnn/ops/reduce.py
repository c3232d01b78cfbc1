"""Sums, means and maxima. They end a pointwise program, so their input need never be stored."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from cycnn.graph import Op, Shape, Value, constant
from cycnn.ops.arithmetic import EQUAL
from cycnn.ops.eager import operator, syntax
from cycnn.ops.exchange import Writer, integers
from cycnn.ops.layout import axis_of, broadcast_to

Axes = int | Sequence[int] | None


class Reduction(Op):
    """Leaves the reduced axes in place, with size 1."""

    axes: tuple[int, ...]
    onnx: ClassVar[str]
    of_nothing: ClassVar[float]

    def shape(self, x: Value) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape))

    def to_onnx(self, node: Value, writer: Writer) -> str:
        return writer.node(self.onnx, *node.inputs, integers(*self.axes))


class Sum(Reduction):
    elementwise, opcode, onnx, of_nothing = True, "ADD", "ReduceSum", 0

    def gradient(self, node: Value, dy: Value) -> list[Value]:
        return [broadcast_to(dy, node.inputs[0].shape)]


class Max(Reduction):
    elementwise, opcode, onnx, of_nothing = True, "MAXIMUM", "ReduceMax", -math.inf

    def gradient(self, node: Value, dy: Value) -> list[Value]:
        ties = EQUAL(node.inputs[0], node)
        return [ties * (dy / ties.sum(self.axes, True))]


class Mean(Reduction):
    onnx, of_nothing = "ReduceMean", math.nan

    def expand(self, node: Value) -> Value:
        (x,) = node.inputs
        return Sum(self.axes)(x) * (1 / math.prod(x.shape[axis] for axis in self.axes))

    def to_onnx(self, node: Value, writer: Writer) -> str:
        if node.ndim == 4 and self.axes == (2, 3):
            return writer.node("GlobalAveragePool", *node.inputs)
        return super().to_onnx(node, writer)


def _reduce(kind: type[Reduction], x: Value, axis: Axes, keepdims: bool) -> Value:
    named = range(x.ndim) if axis is None else np.atleast_1d(axis).tolist()
    axes = sorted({axis_of(a, x.ndim) for a in named})
    long_axes = tuple(a for a in axes if x.shape[a] != 1)
    y = kind(long_axes)(x) if long_axes else x
    if not x.size:
        y = broadcast_to(constant(kind.of_nothing, x.dtype), y.shape)
    return y if keepdims else y.reshape([n for a, n in enumerate(x.shape) if a not in axes])


@syntax
@operator
def sum(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The sum over some axes, or over all."""
    return _reduce(Sum, x, axis, keepdims)


@syntax
@operator
def mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The mean over some axes, or over all."""
    return _reduce(Mean, x, axis, keepdims)


@syntax
@operator
def max(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The maximum over some axes, or over all. It is NaN if any element is."""
    return _reduce(Max, x, axis, keepdims)
