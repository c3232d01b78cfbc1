"""Softmax and its logarithm."""

import math

from cycnn.errors import ShapeError
from cycnn.graph import Op, Value
from cycnn.ops.activations import SIGMOID
from cycnn.ops.arithmetic import EXP
from cycnn.ops.assemble import concatenate
from cycnn.ops.eager import operator
from cycnn.ops.exchange import Writer, imports
from cycnn.ops.layout import Reshape, axis_of
from cycnn.plan import Builder, View
from cycnn.plan.blocks import ceil_div, cut


class Softmax(Op):
    axis: int
    logarithm: bool = False

    def gradient(self, node: Value, dy: Value) -> list[Value]:
        if self.logarithm:
            return [dy - EXP(node) * dy.sum(self.axis, True)]
        return [node * (dy - (dy * node).sum(self.axis, True))]

    def lower(self, node: Value, builder: Builder) -> View:
        (x,), classes = node.inputs, node.shape[self.axis]
        order = builder.read(x).order
        inner = math.prod(node.shape[axis] for axis in order[order.index(self.axis) + 1 :])
        outer, others = node.size // classes // inner, [a for a in order if a != self.axis]
        if inner == 1 and classes <= 4 and outer >= 64:  # such short rows would leave lanes idle
            order, outer, inner = (self.axis, *others), 1, outer
        elif 1 < inner < min(classes, 8):
            order, outer, inner = (*others, self.axis), outer * inner, 1
        views = builder.read(x, order, True), builder.allocate(node, order, True)
        source, out = (view.transpose(order).as_shape(outer, classes, inner) for view in views)
        tasks = builder.tasks(outer * 50 + node.size, outer * inner)
        block = cut((1, outer, inner), ceil_div(outer * inner, tasks), multiple=16)
        builder.step("Softmax", source, out, self.logarithm, block)
        return views[1]

    def to_onnx(self, node: Value, writer: Writer) -> str:
        return writer.node(
            "LogSoftmax" if self.logarithm else "Softmax", *node.inputs, axis=self.axis
        )


@operator
def softmax(x: Value, axis: int = -1) -> Value:
    """Exponentials that sum to 1 along an axis."""
    return Softmax(axis_of(axis, x.ndim))(x)


@operator
def log_softmax(x: Value, axis: int = -1) -> Value:
    """The logarithm of the softmax, without overflow."""
    return Softmax(axis_of(axis, x.ndim), logarithm=True)(x)


def logits_of(y: Value) -> Value:
    """A classifier's output without the softmax that it may end in."""
    inner = y
    while isinstance(inner.op, Reshape):
        inner = inner.inputs[0]
    if isinstance(inner.op, Softmax) and (inner.shape[inner.op.axis] == y.shape[1] or y.ndim > 2):
        return inner.inputs[0].reshape(y.shape)
    return y


@operator
def probabilities(y: Value) -> Value:
    """A classifier's output as ``[batch, classes]`` probabilities.

    Softmax is applied unless the graph ends in it, or in a sigmoid. One output means two classes.
    """
    if not y.ndim or sum(size > 1 for size in y.shape[1:]) > 1:
        raise ShapeError(f"expected one score for each class, got shape {y.shape}")
    y = y.reshape(y.shape[0], -1)
    squashed = (y.inputs[0] if isinstance(y.op, Reshape) else y).op == SIGMOID
    if y.shape[1] == 1:
        positive = y if squashed else SIGMOID(y)
        return concatenate([1 - positive, positive], 1)
    return y if squashed else Softmax(1)(logits_of(y))


def _import_softmax(op_type: str, logarithm: bool) -> None:
    @imports(op_type)
    def replay(x: Value, *, axis: int | None = None, opset: int) -> Value:
        if opset >= 13:
            return Softmax(axis_of(-1 if axis is None else axis, x.ndim), logarithm)(x)
        # Before that, it ran over all the axes from `axis` on.
        first = axis_of(1 if axis is None else axis, x.ndim)
        rows = x.reshape(*x.shape[:first], math.prod(x.shape[first:]))
        return Softmax(first, logarithm)(rows).reshape(x.shape)


_import_softmax("Softmax", False)
_import_softmax("LogSoftmax", True)
