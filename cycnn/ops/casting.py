"""Changing the element type."""

import numpy as np
from numpy.typing import DTypeLike

from cycnn.graph import Op, Operand, Value
from cycnn.graph.operator import lift
from cycnn.ops.eager import operator
from cycnn.ops.exchange import TYPE_CODES, Writer
from cycnn.plan import Builder, View


class Cast(Op):
    to: np.dtype
    native = False

    def dtype(self, *inputs: Value) -> np.dtype:
        return self.to

    def gradient(self, node: Value, dy: Value) -> list[Value]:
        return [cast(dy, node.inputs[0].dtype)]

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x.astype(self.to)

    def lower(self, node: Value, builder: Builder) -> View:
        (x,) = node.inputs
        order = builder.read(x).order
        source, out = builder.read(x, order, True), builder.allocate(node, order, True)
        if x.dtype == np.uint8 and self.to == builder.real:
            flat = (view.transpose(order).as_shape(x.size) for view in (source, out))
            builder.step("Widen", *flat, builder.tasks(x.size / 8, x.size))
        else:
            builder.step(np.copyto, out, source, "unsafe")
        return out

    def to_onnx(self, node: Value, writer: Writer) -> str:
        return writer.node("Cast", *node.inputs, to=TYPE_CODES[self.to.name])


@operator
def cast(x: Operand, dtype: DTypeLike) -> Value:
    """Convert to another element type, such as 8-bit pixels to float32."""
    (x,) = lift(x)
    return x if x.dtype == dtype else Cast(np.dtype(dtype))(x)
