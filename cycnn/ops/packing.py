"""Rearranging weights into the panels that the micro-kernel streams through."""

import math

import numpy as np

from cycnn import kernels
from cycnn.graph import Op, Shape, Value
from cycnn.plan import Builder, View
from cycnn.plan.blocks import ceil_div, even_part


def panel_width(columns: int, dtype: np.dtype, most_vectors: int | None = None) -> int:
    """The width of the fewest near-equal panels that are each one register tile wide."""
    build = kernels.build_for(dtype)
    lanes: int = build.lanes
    return lanes * even_part(ceil_div(columns, lanes), most_vectors or build.folds[1])


class Pack(Op):
    """From [*matrix, *depth, column] to [matrix, panel, depth / fold, width and fold].

    Lanes past the last column are left as they are: they are multiplied, but never stored. If the
    panels are read only once, `loose` lets them stay in place when they are whole.
    """

    width: int
    fold: int = 1
    loose: bool = False
    matrix_axes: int = 1

    def shape(self, b: Value) -> Shape:
        matrices, depth = b.shape[: self.matrix_axes], b.shape[self.matrix_axes : -1]
        panels = ceil_div(b.shape[-1], self.width)
        return math.prod(matrices), panels, math.prod(depth) // self.fold, self.width * self.fold

    def lower(self, node: Value, builder: Builder) -> View:
        source = builder.read(node.inputs[0])
        *outer, columns = source.shape
        whole, rest = divmod(columns, self.width)
        if self.loose and not rest and len(outer) == 2 and source.strides[-1] == 1:
            return source.as_shape(*outer, whole, self.width).transpose((0, 2, 1, 3))
        out = builder.allocate(node, (0, 1, 2, 3), dense=True)
        outer[-1:] = outer[-1] // self.fold, self.fold
        source = source.as_shape(*outer, columns)
        by_column = out.as_shape(*out.shape[:3], self.width, self.fold).transpose((0, 2, 4, 1, 3))
        by_column = by_column.as_shape(*outer, out.shape[1], self.width)
        everything = [slice(None)] * len(outer)
        for first, count, width in ((0, whole, self.width), (whole, 1, rest)):
            if count * width:
                start = first * self.width
                part = source.take([*everything, slice(start, start + count * width)])
                target = by_column.take([*everything, slice(first, first + count), slice(width)])
                builder.copy(part.as_shape(*outer, count, width), target)
        return out
