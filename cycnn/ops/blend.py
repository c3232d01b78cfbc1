"""Weighted sums of a few positions along one axis: a product with a sparse, constant matrix."""

import math

import numpy as np

from cycnn.graph import Constant, Op, Shape, Value, constant
from cycnn.plan import Builder, View
from cycnn.plan.blocks import ceil_div, cut
from cycnn.plan.memory import require_memory


def blend(
    x: Value, axis: int, size: int, outputs: np.ndarray, inputs: np.ndarray, weights: np.ndarray
) -> Value:
    """Add position `inputs[i]`, times `weights[i]`, to position `outputs[i]` of `size` zeros."""
    require_memory(24 * size, (size,))  # three tables of indices
    order = np.argsort(outputs, kind="stable")
    starts = np.searchsorted(outputs[order], np.arange(size + 1))
    tables = (constant(table, np.intp) for table in (starts, inputs[order]))
    return Blend(axis)(x, *tables, constant(weights[order], x.dtype))


class Blend(Op):
    """Takes the array, and then the matrix in compressed rows."""

    axis: int

    def shape(self, x: Value, starts: Value, *terms: Value) -> Shape:
        return (*x.shape[: self.axis], starts.size - 1, *x.shape[self.axis + 1 :])

    def dtype(self, *inputs: Value) -> np.dtype:
        return super().dtype(inputs[0])

    def gradient(self, node: Value, dy: Value) -> list[Value | None]:
        starts, inputs, weights = (v.storage for v in node.inputs[1:] if isinstance(v, Constant))
        outputs = np.arange(len(starts) - 1).repeat(np.diff(starts))
        size = node.inputs[0].shape[self.axis]
        return [blend(dy, self.axis, size, inputs, outputs, weights), None, None, None]

    def lower(self, node: Value, builder: Builder) -> View:
        x, *tables = node.inputs
        order = [a for a in builder.read(x).order if x.shape[a] > 1 or a == self.axis]
        # Vectors must run along another axis, but only many terms repay turning the array.
        if order[-1] == self.axis and tables[1].size > 2 * (x.shape[self.axis] + tables[0].size):
            order[-2:] = order[:-3:-1]
        order = [a for a in range(x.ndim) if a not in order] + order
        source = builder.read(x, tuple(order), dense=True)
        out = builder.allocate(node, tuple(order), dense=x.ndim != 4 or self.axis < 2)
        at = order.index(self.axis)
        before, after = ([x.shape[a] for a in axes] for axes in (order[:at], order[at + 1 :]))

        def rows(view: View, *row: int) -> View | None:
            return view.transpose(order).reshape((math.prod(before), view.shape[self.axis], *row))

        # A part of a concatenation has gaps between its pixels.
        row = [1, math.prod(after)]
        if rows(out, *row) is None:
            row = [math.prod(after[:-1]), math.prod(after[-1:])]
        into = out if rows(out, *row) else builder.temporary(out.shape, x.dtype, tuple(order))
        shape = math.prod(before), node.shape[self.axis], row[0]
        tasks = builder.tasks(node.size / 4, math.prod(shape))
        block = cut(shape, ceil_div(math.prod(shape), tasks))
        builder.step(
            "Blend", rows(source, *row), rows(into, *row), *map(builder.read, tables), block
        )
        return into
