"""What a convolution is, whichever algorithm computes it."""

import math
from dataclasses import dataclass
from typing import Any

from cycnn.graph import Shape, Value
from cycnn.ops.epilogue import Dense
from cycnn.ops.window import Window
from cycnn.plan import CHANNELS_LAST, Builder, View
from cycnn.plan.views import Order


@dataclass(frozen=True)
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

    def operands(
        self, node: Value, builder: Builder, order: Order, x: View
    ) -> tuple[View, list[Any]]:
        """The output, laid out in `order`, and the arguments that every such kernel begins with."""
        out, y, epilogue = self.lower_epilogue(
            node, builder, order, lambda view: view.transpose(CHANNELS_LAST)
        )
        return out, [x.transpose(CHANNELS_LAST), builder.read(node.inputs[1]), y, epilogue]
