"""Convolution with vectors along the rows of planes, and its weight gradient."""

import math

from cycnn import kernels
from cycnn.graph import Op, Shape, Value
from cycnn.ops.conv.choice import Problem, narrow_cycles
from cycnn.ops.conv.sharing import chunk_count, share_out
from cycnn.ops.conv.sliding import Sliding, as_rows
from cycnn.ops.epilogue import Epilogue
from cycnn.ops.window import Window
from cycnn.plan import CHANNELS_LAST, PLANES, Builder, View
from cycnn.plan.blocks import Block, ceil_div, count_blocks, cut, round_up

_PIXEL = Window((1, 1))


def _block_pixels(problem: Problem) -> int:
    """Few enough for all their planes to stay in cache, and in L1 if they are read many times."""
    inputs = problem.inputs // problem.groups
    if problem.outputs <= 4 * problem.groups:
        return max(256, 8192 // inputs)
    return min(2048, max(96, 24 * 1024 // problem.dtype.itemsize // inputs))


def _block(problem: Problem) -> Block:
    return cut(problem.pixels, _block_pixels(problem), 8, 16)


def _under_windows(x: Value, problem: Problem) -> Value:
    """The only pixels that 1x1 windows read."""
    down, across = problem.window.stride
    return x[:, :, ::down, ::across]


def convolve(
    problem: Problem, epilogue: Epilogue, x: Value, weights: Value, *extras: Value
) -> Value:
    weights = weights.transpose(0, 2, 3, 1).reshape(problem.groups, -1, problem.depth)
    window = problem.window
    if problem.by_pixel:
        x, window = _under_windows(x, problem), _PIXEL
    return Narrow(window, problem.groups, problem.outputs, epilogue=epilogue)(x, weights, *extras)


class Narrow(Sliding):
    def lower(self, node: Value, builder: Builder) -> View:
        x, weights = node.inputs[:2]
        problem = Problem.of(x, self.window, self.groups, self.outputs)
        source = builder.read(x)
        if self.window == _PIXEL and not source.reshape((*x.shape[:2], math.prod(x.shape[2:]))):
            source = builder.read(x, PLANES, dense=True)
        out, arguments = self.operands(node, builder, PLANES, source)
        if self.window == _PIXEL:
            arguments = as_rows(arguments, problem.batch)
        arguments[1] = builder.read(weights, (0, 1, 2), dense=True)
        tiles = self.groups * ceil_div(self.outputs // self.groups, 4)
        work = _block_pixels(problem), 8, tiles, narrow_cycles(problem), self.groups > 1
        (images, rows, columns), splits = share_out(builder, arguments[2].shape[:3], *work)
        # Whole vectors at any width, and for many outputs whole tiles of three.
        block = images, rows, round_up(columns, 48 if tiles > self.groups else 16)
        builder.step("Narrow", *arguments, self.window[:4], block, splits)
        return out


def weight_gradient(problem: Problem, x: Value, dy: Value) -> Value:
    if problem.by_pixel:
        x, dy = (v.flatten(2)[:, :, None] for v in (_under_windows(x, problem), dy))
        problem = Problem.of(x, _PIXEL, 1, problem.outputs)
    total = NarrowGradient(problem)(x, dy).sum((0, 3))
    return total.reshape(*problem.window.kernel, -1, problem.outputs).transpose(3, 2, 0, 1)


class NarrowGradient(Op):
    """Partial sums of the weight gradient: [chunk, tap, output, lane]."""

    problem: Problem

    def shape(self, x: Value, dy: Value) -> Shape:
        p, lanes = self.problem, kernels.build_for(x.dtype).lanes
        blocks = count_blocks(p.pixels, _block(p))
        return chunk_count(blocks, p.depth * lanes, narrow_cycles(p)), p.depth, p.outputs, lanes

    def lower(self, node: Value, builder: Builder) -> View:
        p, (x, dy) = self.problem, node.inputs
        views = [
            view.transpose(CHANNELS_LAST) for view in (builder.read(x), builder.read(dy, PLANES))
        ]
        out = builder.allocate(node, PLANES, dense=True)
        sums = out.as_shape(out.shape[0], 1, p.depth, math.prod(out.shape[2:]))
        builder.step("NarrowGradient", *views, sums, 1, out.shape[3], p.window[:4], _block(p), 1)
        return out

    def multiply_adds(self, node: Value) -> int:
        return node.inputs[1].size * self.problem.depth
