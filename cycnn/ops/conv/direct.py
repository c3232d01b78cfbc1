"""Direct convolution, and the dense and depthwise weight gradients."""

import math

from cycnn.graph import Op, Shape, Value
from cycnn.ops.conv.choice import Problem, direct_cycles, tiling
from cycnn.ops.conv.sharing import chunk_count, share_out
from cycnn.ops.conv.sliding import Sliding, as_rows
from cycnn.ops.epilogue import Epilogue
from cycnn.ops.packing import Pack, panel_width
from cycnn.ops.window import Window
from cycnn.plan import CHANNELS_LAST, Builder, View
from cycnn.plan.bands import Bands
from cycnn.plan.blocks import Block, ceil_div, count_blocks, cut


def _width(problem: Problem) -> int:
    if problem.depthwise:
        return panel_width(problem.outputs, problem.dtype, 2)
    return panel_width(problem.outputs // problem.groups, problem.dtype)


def _block_pixels(problem: Problem) -> int:
    """Enough pixels to repay a pass over the weights, and few enough to stay in cache."""
    channels = _width(problem) if problem.depthwise else problem.inputs
    pixel_bytes = channels * math.prod(problem.window.stride) * problem.dtype.itemsize
    return max(96, min(512, 24 * 1024 // pixel_bytes))


def convolve(
    problem: Problem, epilogue: Epilogue, x: Value, weights: Value, *extras: Value
) -> Value:
    groups = 1 if problem.depthwise else problem.groups
    by_tap = weights.reshape(groups, -1, *weights.shape[1:]).transpose(0, 3, 4, 2, 1)
    op = Direct(problem.window, problem.groups, problem.outputs, epilogue=epilogue)
    _, fold, width = tiling(problem, math.prod(problem.window.kernel))
    return op(
        x, (Pack(_width(problem)) if problem.depthwise else Pack(width, fold))(by_tap), *extras
    )


class Direct(Sliding):
    def lower(self, node: Value, builder: Builder) -> View:
        x, weights = node.inputs[:2]
        problem = Problem.of(x, self.window, self.groups, self.outputs)
        out, arguments = self.operands(node, builder, CHANNELS_LAST, builder.read(x))
        if pointwise := self.window == Window((1, 1)) and not self.epilogue.pools:
            arguments = as_rows(arguments, 1)
        block, splits = share_out(
            builder,
            arguments[2].shape[:3],
            _block_pixels(problem) // (4 if self.epilogue.pools else 1),
            min(
                max(self.window.kernel[0] - self.window.stride[0], 0) + 1,
                2 if self.epilogue.pools else 4,
            ),
            weights.shape[0] * weights.shape[1],
            max(direct_cycles(problem), weights.size / 4),  # few pixels wait for their weights
            heavy=weights.size > x.size + node.size,
        )
        bands = self.bands(arguments, block, 2 if self.epilogue.pools else 1)
        if pointwise and arguments[2].shape[:2] == (1, 1):  # its pixels are as good as rows
            source, y = (view.transpose((0, 2, 1, 3)) for view in arguments[::2])
            bands = Bands(source, y, (1, block[2]), 1, 1, 0)
        settings = problem.depthwise, self.window[:4], block, splits
        builder.step("Conv", *arguments, *settings, bands=bands if splits == 1 else None)
        return out


def weight_gradient(problem: Problem, x: Value, dy: Value) -> Value:
    total = DirectGradient(problem)(x, dy).sum(0)
    return total.reshape(*problem.window.kernel, -1, problem.outputs).transpose(3, 2, 0, 1)


class DirectGradient(Op):
    """Partial sums of the weight gradient: [chunk, 1, filter row, column and channel, output]."""

    problem: Problem

    @property
    def block(self) -> Block:
        pixels = min(max(_block_pixels(self.problem), 192), 256)
        return cut(self.problem.pixels, pixels, min(self.problem.window.kernel[0], 4))

    def shape(self, x: Value, dy: Value) -> Shape:
        p = self.problem
        blocks = count_blocks(p.pixels, self.block)
        return chunk_count(blocks, p.depth * p.outputs, direct_cycles(p)), 1, p.depth, p.outputs

    def lower(self, node: Value, builder: Builder) -> View:
        p, width = self.problem, _width(self.problem)
        x, dy = (builder.read(value).transpose(CHANNELS_LAST) for value in node.inputs)
        out = builder.allocate(node, (0, 1, 2, 3), dense=True)
        groups = 1 if p.depthwise else p.groups
        panels = groups * ceil_div(p.outputs // groups, width)
        splits = ceil_div(builder.tasks(direct_cycles(p), panels * out.shape[0]), out.shape[0])
        kernel = "LanewiseGradient" if p.depthwise else "ConvGradient"
        builder.step(kernel, x, dy, out, p.groups, width, p.window[:4], self.block, splits)
        return out

    def multiply_adds(self, node: Value) -> int:
        return node.inputs[1].size * self.problem.depth
