"""Operators that only rename elements. They are views, and cost a copy only where one is needed."""

import math
from collections.abc import Callable, Sequence
from operator import index as as_index
from typing import Any

import numpy as np

from cycnn.errors import ShapeError
from cycnn.graph import Constant, Op, Operand, Shape, Value
from cycnn.graph.operator import lift
from cycnn.ops.eager import operator, syntax
from cycnn.ops.exchange import Writer, integers
from cycnn.plan import Builder, View

_FAR = 2**62  # past either end of any axis


class Rearrangement(Op):
    """An operator that moves elements of any type."""

    def dtype(self, *inputs: Value) -> np.dtype:
        return inputs[0].dtype if len({x.dtype for x in inputs}) == 1 else super().dtype(*inputs)


def axis_of(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise ShapeError(f"axis {axis} does not exist in {ndim} dimensions")
    return as_index(axis) % ndim


class Reshape(Rearrangement):
    to: Shape

    def shape(self, x: Value) -> Shape:
        if math.prod(self.to) != x.size or min(self.to, default=0) < 0:
            raise ShapeError(f"cannot reshape {x.shape} to {self.to}")
        return self.to

    def gradient(self, node: Value, dy: Value) -> list[Value]:
        return [dy.reshape(node.inputs[0].shape)]

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(self.to)

    def lower(self, node: Value, builder: Builder) -> View:
        (x,) = node.inputs
        view = builder.read(x).reshape(self.to)
        return view or builder.read(x, tuple(range(x.ndim)), dense=True).as_shape(*self.to)

    def source_view(self, node: Value, view: View) -> View | None:
        return view.reshape(node.inputs[0].shape) if view.size else None

    def as_result(self, node: Value, private: Callable[[Value], bool]) -> Value | None:
        (x,) = node.inputs
        found = x.op.as_result(x, private) if x.op and private(x) else None
        return None if found is None else self(found)

    def to_onnx(self, node: Value, writer: Writer) -> str:
        (x,) = node.inputs
        if node.ndim == 2 and x.shape[:1] == self.to[:1]:
            return writer.node("Flatten", x)
        return writer.node("Reshape", x, writer.sizes(self.to, inferred=True))


def reshaped(x: Value) -> Value:
    """What `x` is a reshaping of, or else itself."""
    return x.inputs[0] if isinstance(x.op, Reshape) else x


@syntax
@operator
def reshape(x: Operand, shape: Sequence[int]) -> Value:
    """The same elements, in row order, in another shape. One size may be -1."""
    (x,) = lift(x)
    sizes = [as_index(size) for size in shape]
    known = -math.prod(sizes)
    if sizes.count(-1) == 1 and known > 0 and x.size % known == 0:
        sizes[sizes.index(-1)] = x.size // known
    if tuple(sizes) == x.shape:
        return x
    return reshape(x.inputs[0], sizes) if isinstance(x.op, Reshape) else Reshape(tuple(sizes))(x)


@syntax
@operator
def flatten(x: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    """Merge a range of axes into one."""
    first, last = axis_of(start_dim, x.ndim), axis_of(end_dim, x.ndim) + 1
    return x.reshape(*x.shape[:first], math.prod(x.shape[first:last]), *x.shape[last:])


class Transpose(Rearrangement):
    axes: tuple[int, ...]

    def shape(self, x: Value) -> Shape:
        return tuple(x.shape[axis] for axis in self.axes)

    def gradient(self, node: Value, dy: Value) -> list[Value]:
        return [dy.transpose(np.argsort(self.axes))]

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.axes)

    def simplify(self, node: Value, private: Callable[[Value], bool]) -> Value | None:
        (x,) = node.inputs
        return x.transpose(self.axes) if isinstance(x.op, Transpose) else None

    def lower(self, node: Value, builder: Builder) -> View:
        return builder.read(node.inputs[0]).transpose(self.axes)

    def source_view(self, node: Value, view: View) -> View:
        return view.transpose(np.argsort(self.axes).tolist())

    def to_onnx(self, node: Value, writer: Writer) -> str:
        return writer.node("Transpose", *node.inputs, perm=self.axes)


@syntax
@operator
def transpose(x: Operand, axes: Sequence[int] = ()) -> Value:
    """Permute the axes, as NumPy does. By default they are reversed."""
    (x,) = lift(x)
    order = [axis_of(axis, x.ndim) for axis in axes] or list(range(x.ndim))[::-1]
    if sorted(order) != list(range(x.ndim)):
        raise ShapeError(f"{tuple(axes)} does not permute the axes of {x.shape}")
    if isinstance(x.op, Transpose):
        order, x = [x.op.axes[axis] for axis in order], x.inputs[0]
    return x if order == sorted(order) else Transpose(tuple(order))(x)


def as_slice(positions: range) -> slice:
    return slice(positions.start, positions.stop if positions.stop >= 0 else None, positions.step)


class Slice(Rearrangement):
    ranges: tuple[range, ...]

    def shape(self, x: Value) -> Shape:
        return tuple(map(len, self.ranges))

    def gradient(self, node: Value, dy: Value) -> list[Value]:
        from cycnn.ops.assemble import embed  # each is the other's gradient

        return [embed(dy, node.inputs[0].shape, self.ranges)]

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x[tuple(map(as_slice, self.ranges))]

    def lower(self, node: Value, builder: Builder) -> View:
        return builder.read(node.inputs[0]).take([as_slice(r) for r in self.ranges])

    def to_onnx(self, node: Value, writer: Writer) -> str:
        (x,) = node.inputs

        def place(position: int, size: int) -> int:
            """Count from the nearer end of an axis whose size is open."""
            if not 0 <= position < size:
                return -_FAR if position < 0 else _FAR
            late = writer.follows_batch(size) and position > size // 2
            return position - size if late else position

        cuts = [
            (place(r.start, size), place(r.stop, size), axis, r.step)
            for axis, (r, size) in enumerate(zip(self.ranges, x.shape, strict=True))
            if r != range(size)
        ]
        return writer.node("Slice", x, *(integers(*column) for column in zip(*cuts, strict=True)))


@syntax
@operator
def take_slice(x: Operand, index: Any) -> Value:
    """NumPy's basic indexing: integers, slices, ``None`` and ``...``."""
    (x,) = lift(x)
    parts = list(index) if isinstance(index, tuple) else [index]
    spare = x.ndim - sum(part is not None and part is not ... for part in parts)
    if spare < 0:
        raise ShapeError(f"too many indices for shape {x.shape}")
    at = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    parts[at : at + 1] = [slice(None)] * spare
    ranges: list[range] = []
    shape = []
    for part in parts:
        if part is None:
            shape.append(1)
            continue
        positions = range(x.shape[len(ranges)])[part]
        if isinstance(positions, range):
            shape.append(len(positions))
            ranges.append(positions or range(0))
        else:
            ranges.append(range(positions, positions + 1))
    whole = ranges == [range(size) for size in x.shape]
    return (x if whole else Slice(tuple(ranges))(x)).reshape(shape)


def along(axis: int, part: slice | int) -> tuple[slice | int, ...]:
    """The index that takes `part` of one axis."""
    return (*[slice(None)] * axis, part)


def broadcast_shapes(*shapes: Shape) -> Shape:
    if len(set(shapes) - {()}) <= 1:
        return max(shapes)
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(f"shapes {' and '.join(map(str, shapes))} do not broadcast") from None


def unbroadcast(dy: Value, shape: Shape) -> Value:
    """Sum a gradient over the axes along which its value was broadcast."""
    padded = (1,) * (dy.ndim - len(shape)) + shape
    return dy.sum([axis for axis, size in enumerate(padded) if size == 1], True).reshape(shape)


class Broadcast(Rearrangement):
    to: Shape

    def shape(self, x: Value) -> Shape:
        if broadcast_shapes(x.shape, self.to) != self.to:
            raise ShapeError(f"cannot broadcast {x.shape} to {self.to}")
        return self.to

    def gradient(self, node: Value, dy: Value) -> list[Value]:
        return [unbroadcast(dy, node.inputs[0].shape)]

    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.broadcast_to(x, self.to)

    def lower(self, node: Value, builder: Builder) -> View:
        return builder.read(node.inputs[0]).broadcast(self.to)

    def to_onnx(self, node: Value, writer: Writer) -> str:
        (x,) = node.inputs
        if isinstance(x, Constant) and not any(map(writer.follows_batch, self.to)):
            return writer.node("Constant", value=self.compute(x.storage))
        padded = (1,) * (node.ndim - x.ndim) + x.shape
        grown = tuple(1 if had == size else size for had, size in zip(padded, self.to, strict=True))
        return writer.node("Expand", x, writer.sizes(grown))


@syntax
@operator
def broadcast_to(x: Operand, shape: Sequence[int]) -> Value:
    """Repeat along new axes and those of size 1, as NumPy does."""
    (x,) = lift(x)
    return x if x.shape == tuple(shape) else Broadcast(tuple(shape))(x)
