"""Depthwise convolution."""

import math

from cycnn.graph import Value
from cycnn.ops.conv.choice import Problem, direct_cycles
from cycnn.ops.conv.sliding import Sliding
from cycnn.ops.epilogue import Epilogue
from cycnn.ops.packing import Pack, panel_width
from cycnn.plan import CHANNELS_LAST, Builder, View
from cycnn.plan.blocks import ceil_div, count_blocks, cut


def convolve(
    problem: Problem, epilogue: Epilogue, x: Value, weights: Value, *extras: Value
) -> Value:
    packed = Pack(panel_width(1, x.dtype))(weights.transpose(1, 2, 3, 0))
    op = Depthwise(problem.window, problem.groups, problem.outputs, epilogue=epilogue)
    return op(x, packed, *extras)


class Depthwise(Sliding):
    def lower(self, node: Value, builder: Builder) -> View:
        x, weights = node.inputs[:2]
        problem = Problem.of(x, self.window, self.groups, self.outputs)
        out, arguments = self.operands(node, builder, CHANNELS_LAST, builder.read(x, CHANNELS_LAST))
        tiles = problem.count, ceil_div(problem.height, 2), ceil_div(problem.width, 4)
        tasks = builder.tasks(direct_cycles(problem), math.prod(tiles) * weights.shape[1])
        block = cut(tiles, max(ceil_div(math.prod(tiles), tasks), tiles[2]))
        splits = min(weights.shape[1], max(1, tasks // count_blocks(tiles, block)))
        builder.step("Depthwise", *arguments, self.window[:4], block, splits)
        return out
