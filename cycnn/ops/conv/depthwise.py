"""Depthwise convolution with the usual filters, and its weight gradient."""

import math

from cycnn import kernels
from cycnn.graph import Op, Shape, Value
from cycnn.ops.assemble import concatenate
from cycnn.ops.conv.choice import Problem, direct_cycles
from cycnn.ops.conv.sharing import chunk_count
from cycnn.ops.conv.sliding import Sliding
from cycnn.ops.epilogue import Epilogue
from cycnn.plan import CHANNELS_LAST, Builder, View
from cycnn.plan.bands import band_rows
from cycnn.plan.blocks import Block, ceil_div, count_blocks, cut, even_part, round_up


def is_built(problem: Problem, pooling: str = "NO_POOL") -> bool:
    """Whether the kernel is built for this problem. The direct one takes any other."""
    build = kernels.build_for(problem.dtype)
    window = problem.window
    # The middle column of every window must lie inside the picture.
    left, right = ((window.kernel[1] - n) // 2 * window.dilation[1] for n in (1, 0))
    centred = window.before[1] <= left and window.after[1] <= right
    built = centred and build.depthwise_is_built(window.kernel, window.stride)
    if pooling != "NO_POOL":
        built = built and pooling == "MAX_POOL" and window.dilation == (1, 1)
    return bool(built and problem.depthwise and problem.inputs >= build.lanes)


def convolve(
    problem: Problem, epilogue: Epilogue, x: Value, weights: Value, *extras: Value
) -> Value:
    op = Depthwise(problem.window, problem.groups, problem.outputs, epilogue=epilogue)
    lanes = kernels.build_for(problem.dtype).lanes
    if spare := problem.outputs % lanes:
        weights = concatenate([weights[:-spare], weights[-lanes:]], 0)
    return op(x, weights.reshape(-1, lanes, problem.depth).transpose(0, 2, 1), *extras)


class Depthwise(Sliding):
    def lower(self, node: Value, builder: Builder) -> View:
        x, weights = node.inputs[:2]
        problem = Problem.of(x, self.window, self.groups, self.outputs)
        source = builder.read(x, CHANNELS_LAST)
        out, arguments = self.operands(node, builder, CHANNELS_LAST, source)
        arguments[1] = builder.read(weights, (0, 1, 2), dense=True)
        vectors, rows = self.outputs // builder.kernels.lanes, (problem.batch, problem.height, 1)
        threads = min(builder.threads, builder.tasks(direct_cycles(problem), node.size))
        # The layers around it share out their pixels too, unless those are few.
        splits = min(threads, vectors) if math.prod(rows) < 6 * threads else 1
        down, across = self.window.dilation
        band = max(ceil_div(band_rows(arguments[0]), self.window.stride[0]), 6 * down)
        each = ceil_div(math.prod(rows) * splits, threads)
        images, height, _ = cut(rows, each if each < 2 * band else band)
        if height < each < problem.height:  # as many bands for each thread
            height = even_part(each, band)
        block = images, height, even_part(problem.width, 64 * across)
        if self.epilogue.pools:
            block, splits = (images, round_up(height, 2), round_up(block[2], 2)), 1
        bands = self.bands(arguments, block) if splits == 1 else None
        builder.step("Depthwise", *arguments, self.window[:4], block, splits, bands=bands)
        return out


def weight_gradient(problem: Problem, x: Value, dy: Value) -> Value:
    total = DepthwiseGradient(problem)(x, dy).sum(0).transpose(0, 2, 1).reshape(-1, problem.depth)
    if spare := problem.outputs % kernels.build_for(problem.dtype).lanes:
        total = concatenate([total[: problem.outputs - spare], total[-spare:]], 0)
    return total.reshape(problem.outputs, 1, *problem.window.kernel)


class DepthwiseGradient(Op):
    """Partial sums of the weight gradient, each laid out as `Depthwise` takes its weights."""

    problem: Problem

    @property
    def block(self) -> Block:
        down, across = self.problem.window.dilation
        width = even_part(self.problem.width, 64 * across)
        return 1, even_part(self.problem.height, 8 * down), width

    def shape(self, x: Value, dy: Value) -> Shape:
        p, lanes = self.problem, kernels.build_for(x.dtype).lanes
        blocks = count_blocks(p.pixels, self.block)
        chunks = chunk_count(blocks, p.depth * p.outputs, direct_cycles(p))
        return chunks, p.vectors(p.outputs), p.depth, lanes

    def lower(self, node: Value, builder: Builder) -> View:
        p = self.problem
        x, dy = (builder.read(v, CHANNELS_LAST).transpose(CHANNELS_LAST) for v in node.inputs)
        out = builder.allocate(node, (0, 1, 2, 3), dense=True)
        threads = min(builder.threads, builder.tasks(direct_cycles(p), node.size))
        splits = min(ceil_div(threads, node.shape[0]), p.outputs // builder.kernels.lanes)
        builder.step("DepthwiseGradient", x, dy, out, p.window[:4], self.block, splits)
        return out

    def multiply_adds(self, node: Value) -> int:
        return node.inputs[1].size * self.problem.depth
