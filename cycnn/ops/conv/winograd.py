"""Winograd convolution and its weight gradient. The weights' transform is a matrix product."""

import numpy as np

from cycnn import kernels
from cycnn.graph import Op, Shape, Value
from cycnn.ops.conv.choice import Problem, tiling, winograd_cycles
from cycnn.ops.conv.sharing import chunk_count, share_out
from cycnn.ops.conv.sliding import Sliding
from cycnn.ops.epilogue import Epilogue
from cycnn.ops.packing import Pack, panel_width
from cycnn.plan import CHANNELS_LAST, Builder, View
from cycnn.plan.blocks import Block, ceil_div, count_blocks, cut, round_up

_BLOCK_TILES = 40  # enough to repay a pass over weights that stay in L2


def filter_transform(problem: Problem, tile: int) -> np.ndarray:
    """G along both axes, as one matrix from a filter's taps to the points."""
    side = problem.window.kernel[0]
    points = np.array(kernels.build_for(problem.dtype).winograd_points(tile + side - 1))
    gaps = points[:, None] - points + np.eye(len(points))
    finite = points[:, None] ** np.arange(side) / gaps.prod(axis=1, keepdims=True)
    g = np.vstack([finite, np.eye(side)[-1]])
    return np.kron(g, g)


def convolve(
    problem: Problem, tile: int, epilogue: Epilogue, x: Value, weights: Value, *extras: Value
) -> Value:
    by_tap = weights.transpose(2, 3, 1, 0)
    _, fold, width = tiling(problem, 1)
    packed = Pack(width, fold, matrix_axes=2)(by_tap)
    points = filter_transform(problem, tile) @ packed.reshape(packed.shape[0], -1)
    op = Winograd(problem.window, 1, problem.outputs, tile, epilogue=epilogue)
    return op(x, points.reshape(-1, *packed.shape[1:]), *extras)


def _read(builder: Builder, x: Value, problem: Problem) -> View:
    return builder.read(x, None if problem.window.dilation == (1, 1) else CHANNELS_LAST)


class Winograd(Sliding):
    tile: int

    def lower(self, node: Value, builder: Builder) -> View:
        x, weights = node.inputs[:2]
        problem = Problem.of(x, self.window, 1, self.outputs)
        out, arguments = self.operands(node, builder, CHANNELS_LAST, _read(builder, x, problem))
        apart = self.window.dilation[0]
        block, splits = share_out(
            builder,
            problem.tiles(self.tile),
            _BLOCK_TILES * (1 if problem.weight_bytes(weights.shape[0]) <= 2**19 else 2),
            apart,
            weights.shape[1],
            winograd_cycles(problem, self.tile),
            heavy=weights.size > 2 * x.size,
        )
        block = block[0], round_up(block[1], apart), block[2]  # whole rows of pixels
        bands = self.bands(arguments, block, self.tile) if splits == 1 else None
        builder.step("Winograd", *arguments, self.tile, self.window[:4], block, splits, bands=bands)
        return out


def weight_gradient(problem: Problem, tile: int, x: Value, dy: Value) -> Value:
    partial = WinogradGradient(problem, tile)(x, dy)
    taps = filter_transform(problem, tile).T @ partial.sum(0).reshape(partial.shape[1], -1)
    return taps.reshape(*problem.window.kernel, *partial.shape[2:]).transpose(3, 2, 0, 1)


class WinogradGradient(Op):
    """Partial sums of the transformed weight gradient: [chunk, point, input, output]."""

    problem: Problem
    tile: int

    @property
    def points(self) -> int:
        return (self.tile + self.problem.window.kernel[0] - 1) ** 2

    @property
    def block(self) -> Block:
        # Each block passes over all the sums, so where those leave the cache, blocks are long.
        p = self.problem
        cached = p.weight_bytes(self.points) <= 2**20
        return cut(p.tiles(self.tile), _BLOCK_TILES if cached else 128)

    def shape(self, x: Value, dy: Value) -> Shape:
        p = self.problem
        blocks = count_blocks(p.tiles(self.tile), self.block)
        weights = self.points * p.inputs * p.outputs
        chunks = chunk_count(blocks, weights, winograd_cycles(p, self.tile))
        return chunks, self.points, p.inputs, p.outputs

    def lower(self, node: Value, builder: Builder) -> View:
        p = self.problem
        x, dy = (_read(builder, value, p).transpose(CHANNELS_LAST) for value in node.inputs)
        out = builder.allocate(node, (0, 1, 2, 3), dense=True)
        width = panel_width(p.outputs, p.dtype)
        # Each share of the panels transforms the input again, so there are no more than needed.
        splits = min(ceil_div(p.outputs, width), ceil_div(builder.threads, out.shape[0]))
        builder.step(
            "WinogradGradient", x, dy, out, self.tile, width, p.window[:4], self.block, splits
        )
        return out

    def multiply_adds(self, node: Value) -> int:
        return node.inputs[1].size * self.problem.depth
