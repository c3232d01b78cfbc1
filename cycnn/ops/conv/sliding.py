"""What a convolution is, whichever algorithm computes it."""

import math
from typing import Any

from cycnn.graph import Shape, Value
from cycnn.ops.epilogue import Dense
from cycnn.ops.window import Window
from cycnn.plan import CHANNELS_LAST, Builder, View
from cycnn.plan.bands import Bands
from cycnn.plan.blocks import Block
from cycnn.plan.views import Order


class Sliding(Dense):
    window: Window
    groups: int
    outputs: int
    channel_axis = 1

    def shape(self, x: Value, *others: Value) -> Shape:
        height, width = self.window.positions(x.shape[2:])
        scale = 2 if self.epilogue.pools else 1
        return x.shape[0], self.outputs, height // scale, width // scale

    def multiply_adds(self, node: Value) -> int:
        taps = node.inputs[0].shape[1] // self.groups * math.prod(self.window.kernel)
        return node.size * taps * (4 if self.epilogue.pools else 1)

    def bands(self, arguments: list[Any], block: Block, rows: int = 1) -> Bands:
        """For a kernel whose `block` counts units of so many output rows, before any pooling."""
        scale = 2 if self.epilogue.pools else 1
        stride, span = self.window.stride[0], self.window.span[0]
        window = stride * scale, span + stride * (scale - 1), self.window.before[0]
        return Bands(arguments[0], arguments[2], (block[0], block[1] * rows // scale), *window)

    def operands(
        self, node: Value, builder: Builder, order: Order, x: View
    ) -> tuple[View, list[Any]]:
        """The output, laid out in `order`, and the arguments that every such kernel begins with."""
        out, y, epilogue = self.lower_epilogue(
            node, builder, order, lambda view: view.transpose(CHANNELS_LAST)
        )
        return out, [x.transpose(CHANNELS_LAST), builder.read(node.inputs[1]), y, epilogue]


def as_rows(arguments: list[Any], images: int) -> list[Any]:
    """A 1x1 window cares nothing for rows, and images of one long row cut into even blocks."""
    x, weights, y, (bias, addend, gate, *rest) = arguments
    pixels = math.prod(y.shape[:3]) // images
    rows = [v and v.reshape((images, 1, pixels, v.shape[3])) for v in (x, y, addend, gate)]
    return [rows[0], weights, rows[1], (bias, *rows[2:], *rest)] if all(rows[:2]) else arguments
