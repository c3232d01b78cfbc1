"""Convolution to a few channels, with vectors along the rows, and its weight gradient."""

import math

from cycnn import kernels
from cycnn.graph import Op, Shape, Value
from cycnn.ops.conv.choice import Problem, chunk_count, narrow_cycles
from cycnn.ops.conv.sliding import Sliding
from cycnn.ops.epilogue import Epilogue
from cycnn.plan import CHANNELS_LAST, Builder, View
from cycnn.plan.blocks import Block, ceil_div, count_blocks, cut

_PLANES = (0, 1, 2, 3)


def _block(problem: Problem, tasks: int = 1) -> Block:
    """Few enough pixels for all their planes to stay in cache."""
    pixels = max(256, 8192 // problem.inputs)
    shape = problem.pixels
    return cut(shape, min(pixels, max(256, ceil_div(math.prod(shape), tasks))), 8, 16)


def convolve(
    problem: Problem, epilogue: Epilogue, x: Value, weights: Value, *extras: Value
) -> Value:
    op = Narrow(problem.window, 1, problem.outputs, epilogue=epilogue)
    return op(x, weights.transpose(2, 3, 1, 0).reshape(-1, problem.outputs), *extras)


class Narrow(Sliding):
    def lower(self, node: Value, builder: Builder) -> View:
        x, weights = node.inputs[:2]
        problem = Problem.of(x, self.window, 1, self.outputs)
        out, arguments = self.operands(node, builder, _PLANES, builder.read(x))
        arguments[1] = builder.read(weights, (0, 1), dense=True)
        block = _block(problem, builder.tasks(narrow_cycles(problem), node.size))
        builder.step("Narrow", *arguments, self.window[:4], block)
        return out


def weight_gradient(problem: Problem, x: Value, dy: Value) -> Value:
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
            view.transpose(CHANNELS_LAST) for view in (builder.read(x), builder.read(dy, _PLANES))
        ]
        out = builder.allocate(node, _PLANES, dense=True)
        sums = out.as_shape(out.shape[0], 1, p.depth, math.prod(out.shape[2:]))
        builder.step("NarrowGradient", *views, sums, 1, out.shape[3], p.window[:4], _block(p), 1)
        return out

    def multiply_adds(self, node: Value) -> int:
        return node.inputs[1].size * self.problem.depth
