"""Matrix products, and the linear layer."""

import math
from typing import Any

from cycnn.errors import ShapeError
from cycnn.graph import Op, Operand, Shape, Value, constant
from cycnn.graph.operator import lift
from cycnn.ops.eager import operator, syntax
from cycnn.ops.epilogue import Dense
from cycnn.ops.exchange import Writer, imports
from cycnn.ops.layout import Transpose, broadcast_shapes, broadcast_to
from cycnn.ops.packing import Pack, panel_width
from cycnn.plan import Builder, View
from cycnn.plan.blocks import ceil_div, even_part


def _swapped(x: Value) -> Value:
    return x.transpose(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)


def _rows(x: Value) -> Value:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


class MatMul(Dense):
    """The right operand is one matrix for all rows, or a stack shaped like the left one."""

    channel_axis = -1

    def shape(self, a: Value, b: Value, *extras: Value) -> Shape:
        return (*a.shape[:-1], b.shape[-1])

    def scale_weights(self, weights: Value, scale: Value) -> Value:
        return weights * scale

    def gradient(self, node: Value, dy: Value) -> list[Value]:
        a, b = node.inputs
        return [dy @ _swapped(b), _rows(a).T @ _rows(dy) if b.ndim == 2 else _swapped(a) @ dy]

    def specialise(self, node: Value) -> Value:
        a, b, *extras = node.inputs
        depth, columns = b.shape[-2:]
        matrices = math.prod(b.shape[:-2])
        rows = a.size // depth // matrices
        once = rows <= 2 and not b.fixed and isinstance(b.op, Transpose)  # not worth packing
        if b.ndim == 2 and depth >= 64 and (once or columns <= 4):
            return Dot(columns, epilogue=self.epilogue)(a, b.T, *extras)
        # Rows a power of two apart fall in few cache sets, so those are read in place less often.
        loose = not b.fixed and rows <= (24 if columns % 256 == 0 else 128)
        panels = Pack(panel_width(columns, b.dtype), loose=loose)(
            b.reshape(matrices, depth, columns)
        )
        return Gemm(columns, epilogue=self.epilogue)(a, panels, *extras)

    def to_onnx(self, node: Value, writer: Writer) -> str:
        return writer.node("MatMul", *node.inputs)

    def multiply_adds(self, node: Value) -> int:
        return node.size * node.inputs[0].shape[-1]


class Gemm(Dense):
    """A matrix product whose right operand is packed."""

    columns: int
    channel_axis = -1

    def shape(self, a: Value, *others: Value) -> Shape:
        return (*a.shape[:-1], self.columns)

    def results(
        self, node: Value, builder: Builder, matrices: int
    ) -> tuple[View, View, tuple[Any, ...]]:
        shape = (matrices, 1, node.size // matrices // self.columns, self.columns)
        order = tuple(range(node.ndim))
        return self.lower_epilogue(
            node, builder, order, lambda v: v.as_shape(*shape), node.ndim > 2
        )

    def lower(self, node: Value, builder: Builder) -> View:
        a, b = node.inputs[:2]
        matrices, panels, depth, _ = b.shape
        rows = a.size // depth // matrices
        order = tuple(range(node.ndim))
        out, y, epilogue = self.results(node, builder, matrices)
        shape = (matrices, 1, rows, depth)
        left = builder.read(a).reshape(shape)
        if left is None or (panels > 2 and left.strides[3] >= 256):  # each row would miss the cache
            left = builder.read(a, order, dense=True).as_shape(*shape)

        tasks = builder.tasks(node.size * depth / builder.kernels.lanes / 2, node.size)
        # A block of rows stays in L2 while the panels pass. If blocks are few, panels split.
        block_rows = even_part(rows, max(24, min(192, 65536 // min(depth, 512))), 24)
        if rows > self.columns:
            block_rows = min(block_rows, even_part(rows, ceil_div(matrices * rows, tasks), 24))
        splits = ceil_div(tasks, matrices * ceil_div(rows, block_rows))
        if not b.fixed and rows <= 2 * self.columns and panels >= 2 * builder.threads:
            splits = max(splits, min(tasks, builder.threads))
        block = (max(1, matrices // tasks), block_rows, ceil_div(panels, splits))
        builder.step("Gemm", left, builder.read(b, (0, 1, 2, 3)), y, epilogue, block)
        return out

    def multiply_adds(self, node: Value) -> int:
        return node.size * node.inputs[0].shape[-1]


class Dot(Gemm):
    """A product of few rows or few columns. Its right operand is transposed, and not packed."""

    def lower(self, node: Value, builder: Builder) -> View:
        a, b = (builder.read(x, tuple(range(x.ndim)), dense=True) for x in node.inputs[:2])
        rows, depth = node.size // self.columns, a.shape[-1]
        out, y, epilogue = self.results(node, builder, 1)
        tasks = builder.tasks(node.size * depth / builder.kernels.lanes, node.size)
        block = (1, ceil_div(rows, tasks), self.columns)
        if rows < self.columns:
            block = (1, rows, ceil_div(self.columns, tasks))
        a, b = a.as_shape(1, 1, rows, depth), b.as_shape(1, 1, self.columns, depth)
        builder.step("Dot", a, b, y, epilogue, block)
        return out


@imports("MatMul")
@syntax
@operator
def matmul(a: Operand, b: Operand) -> Value:
    """The matrix product, with NumPy's rules for vectors and stacks."""
    a, b = lift(a, b)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-2:][0]:
        raise ShapeError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    if b.ndim == 1:
        return (a @ b[:, None])[..., 0]
    if a.ndim == 1:
        return (a[None] @ b)[..., 0, :]
    if b.ndim > 2:
        stack = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (broadcast_to(x, (*stack, *x.shape[-2:])) for x in (a, b))
    y = MatMul()(a, b)
    return y if a.size and b.size else broadcast_to(constant(0, y.dtype), y.shape)


@operator
def gemm(a: Value, b: Value) -> Value:
    """The product of two matrices, as ``a @ b``."""
    if a.ndim != 2 or b.ndim != 2:
        raise ShapeError(f"expected two matrices, got shapes {a.shape} and {b.shape}")
    return a @ b


class Linear(Op):
    """Takes the input, weights of [outputs, inputs], and a bias if there is one."""

    def shape(self, x: Value, weight: Value, bias: Value | None = None) -> Shape:
        if weight.ndim != 2 or (bias is not None and bias.shape != weight.shape[:1]):
            raise ShapeError(f"weights of shape {weight.shape} do not fit their bias, or a matrix")
        if x.shape[-1:] != weight.shape[1:]:
            raise ShapeError(f"expected {weight.shape[1]} features in the last axis, got {x.shape}")
        return (*x.shape[:-1], weight.shape[0])

    def expand(self, node: Value) -> Value:
        x, weight, *bias = node.inputs
        return x @ weight.T + bias[0] if bias else x @ weight.T

    def gradient(self, node: Value, dy: Value) -> list[Value]:
        # Written out so that the weights' gradient comes in their own layout.
        x, weight, *bias = node.inputs
        return [dy @ weight, _rows(dy).T @ _rows(x), *[_rows(dy).sum(0)] * len(bias)]

    def to_onnx(self, node: Value, writer: Writer) -> str | None:
        return writer.node("Gemm", *node.inputs, transB=1) if node.ndim == 2 else None

    def multiply_adds(self, node: Value) -> int:
        return node.size * node.inputs[0].shape[-1]


@operator
def linear(x: Operand, weight: Operand, bias: "Operand | None" = None) -> Value:
    """``x @ weight.T + bias``."""
    return Linear()(x, weight) if bias is None else Linear()(x, weight, bias)


@imports("Gemm")
def _gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if b.ndim != 2:
        raise ShapeError(f"expected a matrix of weights, got shape {b.shape}")
    a = _swapped(a) if transA and a.ndim > 1 else a
    if transB and alpha == beta == 1 and (c is None or c.shape == b.shape[:1]):
        return linear(a, b, c)
    y = a @ (b.T if transB else b)
    y = y if alpha == 1 else y * alpha
    return y if c is None or beta == 0 else y + (c if beta == 1 else c * beta)
