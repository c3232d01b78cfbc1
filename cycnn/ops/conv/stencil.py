"""The dense 3x3 convolution on a few channels."""

import math

from cycnn.graph import Value
from cycnn.ops.conv.choice import Problem, direct_cycles
from cycnn.ops.conv.sliding import Sliding
from cycnn.ops.epilogue import Epilogue
from cycnn.ops.packing import Pack, panel_width
from cycnn.plan import CHANNELS_LAST, PLANES, Builder, View
from cycnn.plan.bands import band_rows
from cycnn.plan.blocks import ceil_div, cut


def convolve(
    problem: Problem, epilogue: Epilogue, x: Value, weights: Value, *extras: Value
) -> Value:
    packed = Pack(panel_width(1, x.dtype))(weights.transpose(1, 2, 3, 0)[None])
    op = Stencil(problem.window, problem.groups, problem.outputs, epilogue=epilogue)
    return op(x, packed, *extras)


class Stencil(Sliding):
    def lower(self, node: Value, builder: Builder) -> View:
        x = node.inputs[0]
        problem = Problem.of(x, self.window, self.groups, self.outputs)
        source = builder.read(x)
        if source.strides[3] not in (1, 3):
            source = builder.read(x, PLANES)
        out, arguments = self.operands(node, builder, CHANNELS_LAST, source)
        rows = problem.batch, ceil_div(problem.height, 2), 1  # of tiles
        tasks = builder.tasks(direct_cycles(problem), math.prod(rows))
        size = min(ceil_div(math.prod(rows), tasks), band_rows(arguments[2]) // 2 + 1)
        block = (*cut(rows, size)[:2], problem.width)
        bands = self.bands(arguments, block, 2)
        builder.step("Stencil", *arguments, self.window[:4], block, bands=bands)
        return out
