"""Choosing an algorithm, by estimates in cycles of a core with two FMA pipes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from cycnn import kernels
from cycnn.graph import Input, Value
from cycnn.ops.layout import reshaped
from cycnn.ops.window import Window
from cycnn.plan.blocks import Block, ceil_div, even_part

#: The output tiles that Winograd's algorithm is built for, by the filter's side.
TILES = {3: (2, 4, 6), 4: (5,), 5: (2, 4)}
NARROW, STENCIL = -1, -2  # for `forced_tile`
MEMORY_BYTES_A_CYCLE = 8


class Problem(NamedTuple):
    """A convolution's sizes. The height and width are the output's."""

    window: Window
    groups: int
    inputs: int
    outputs: int
    batch: int
    height: int
    width: int
    dtype: np.dtype
    #: Whether tiles may fold the depth into lanes, which makes the weights slow to pack.
    folds: bool = False
    #: Whether the input is known to lie in planes, and whether the output is wanted so.
    from_planes: bool = False
    to_planes: bool = False
    #: Whether the input comes from a ReLU.
    rectified: bool = False
    #: Whether the output is pooled in the epilogue.
    pools: bool = False

    @staticmethod
    def of(x: Value, window: Window, groups: int, outputs: int) -> "Problem":
        size = window.positions(x.shape[2:])
        sizes = x.shape[1], outputs, x.shape[0], *size
        return Problem(window, groups, *sizes, x.dtype, from_planes=isinstance(reshaped(x), Input))

    @property
    def depthwise(self) -> bool:
        return 1 < self.groups == self.inputs == self.outputs

    @property
    def depth(self) -> int:
        return self.inputs // self.groups * math.prod(self.window.kernel)

    @property
    def pixels(self) -> Block:
        return self.batch, self.height, self.width

    @property
    def by_pixel(self) -> bool:
        """Whether each output pixel is made of one input pixel, so that rows mean nothing."""
        return self.window.kernel == (1, 1) and not self.window.padded

    def weight_bytes(self, points: int) -> int:
        return points * self.inputs * self.outputs * self.dtype.itemsize

    def vectors(self, channels: int) -> int:
        return ceil_div(channels, kernels.build_for(self.dtype).lanes)

    def tiles(self, side: int) -> Block:
        """How many Winograd tiles there are. Under dilation they interleave."""
        apart = self.window.dilation[0]
        down, across = (ceil_div(n, side * apart) * apart for n in (self.height, self.width))
        return self.batch, down, across


class Tiling(NamedTuple):
    """How a product's columns lie in register tiles, and what one row of it then costs."""

    cycles: float
    fold: int
    width: int


def tiling(problem: Problem, taps: int) -> Tiling:
    """The cheapest for one group, if each row sums so many taps of each input channel."""
    build = kernels.build_for(problem.dtype)
    inputs, outputs = problem.inputs // problem.groups, problem.outputs // problem.groups
    found = []
    for fold, most in build.folds.items():
        # Up to four inputs may be read as planes, where no two channels lie side by side.
        if fold == 1 or (problem.folds and inputs % fold == 0 and inputs > 4):
            vectors = problem.vectors(outputs * fold)
            width = even_part(vectors, most)
            per_product = 0.7 if width == 1 else 0.52  # narrow tiles load more
            cycles = vectors * (taps * inputs / fold * per_product + 2 + (fold > 1))
            found.append(Tiling(cycles, fold, width * build.lanes // fold))
    return min(found)


def direct_cycles(problem: Problem) -> float:
    pixels, taps = math.prod(problem.pixels), math.prod(problem.window.kernel)
    if problem.depthwise:
        return pixels * problem.vectors(problem.outputs) * (taps * 0.6 + 3)
    return pixels * problem.groups * (tiling(problem, taps).cycles + 1)


def _share_with_skipping(problem: Problem) -> float:
    """Of the direct algorithm's time. A trained network's wide ReLUs leave a third nonzero."""
    if not problem.rectified or problem.pools or min(problem.inputs, problem.outputs) < 128:
        return 1
    build = kernels.build_for(problem.dtype)
    if not build.skips_zeros(problem.inputs, tiling(problem, 1).width):
        return 1
    return 0.55 if build.tile_vectors == 2 else 0.8  # larger dense tiles are harder to beat


def winograd_cycles(problem: Problem, tile: int) -> float:
    points = (tile + problem.window.kernel[0] - 1) ** 2
    vectors = problem.vectors(problem.inputs) + problem.vectors(problem.outputs)
    each = 1.04 * tiling(problem, 1).cycles + vectors * (2.5 + points / 36)
    return math.prod(problem.tiles(tile)) * points * each


def narrow_cycles(problem: Problem) -> float:
    rows, width = problem.height, problem.width
    rows, width = (1, rows * width) if problem.by_pixel else (rows, width)
    outputs = problem.outputs // problem.groups
    staging = 2 if problem.from_planes else kernels.build_for(problem.dtype).lanes
    # Many outputs read the planes again for each tile, and each row takes a while to stage.
    products = problem.groups * problem.depth * max(1, outputs * (0.5 if outputs <= 4 else 0.56))
    each = products + problem.inputs * staging + 2 * problem.outputs
    return problem.batch * rows * (problem.vectors(width) * each + 15 * problem.inputs)


def is_narrow(problem: Problem) -> bool:
    """Whether vectors are better laid along the rows than along the output channels."""
    few = problem.groups == 1 and problem.outputs <= 4
    if not (few or problem.to_planes) or (problem.window.stride[1] > 1 and not problem.by_pixel):
        return False
    if (forced := _forced.get()) is not None:
        return forced == NARROW
    # For each pixel, the others turn planes, or stage the input and store part of a vector.
    turned = problem.inputs * problem.from_planes + problem.outputs * problem.to_planes
    each = 5 * turned / kernels.build_for(problem.dtype).lanes + 14 * (few and not problem.by_pixel)
    return narrow_cycles(problem) < cheapest(problem).cycles + math.prod(problem.pixels) * each


def is_stencil(problem: Problem) -> bool:
    """Whether each pixel read is in so few products that neighbouring windows should share it."""
    kernel, stride, dilation = problem.window[:3]
    if problem.groups > 1 or kernel != (3, 3) or stride[1] > 2 or dilation[1] > 1:
        return False
    whole_tile = problem.width >= 2 * kernels.build_for(problem.dtype).tile_vectors
    if not whole_tile or max(problem.window.before[1], problem.window.after[1]) > 1:
        return False
    if (forced := _forced.get()) is not None:
        return forced == STENCIL
    return problem.inputs <= 4 and problem.vectors(problem.outputs) == 1


class Choice(NamedTuple):
    cycles: float
    #: The side of a Winograd tile, or 0 for the direct algorithm.
    tile: int


def tiles_for(side: int, even: bool) -> tuple[int, ...]:
    """Pooling and the weight gradient need `even` ones."""
    return tuple(tile for tile in TILES.get(side, ()) if not (even and tile % 2))


def cheapest(problem: Problem, transforms_weights: bool = False, gradient: bool = False) -> Choice:
    side, apart = problem.window.kernel[0], problem.window.dilation[0]
    square = problem.groups == 1 and problem.window[:3] == ((side, side), (1, 1), (apart, apart))
    tiles: tuple[int, ...] = (0,)
    if square and not (problem.pools and apart > 1):
        tiles += tiles_for(side, even=gradient or problem.pools)
    if (forced := _forced.get()) is not None:
        tiles = (forced if forced in tiles else 0,)

    def cycles(tile: int) -> float:
        points = (tile + side - 1) ** 2 if tile else math.prod(problem.window.kernel)
        vectors = points * problem.inputs * problem.vectors(problem.outputs)
        memory: float = problem.weight_bytes(points)
        memory /= MEMORY_BYTES_A_CYCLE * (8 if memory < 2**18 else 1)  # small weights stay cached
        if not tile:
            return max(direct_cycles(problem) * _share_with_skipping(problem), memory)
        preparation = 1000 + memory + vectors * side**2 * 0.6 if transforms_weights else 0
        # The next weights arrive during the sums, for the most part.
        work = winograd_cycles(problem, tile)
        work *= 1.1 if points > 36 else 1  # it rounds several times more, so it must win clearly
        return max(work, memory) + min(work, memory) * (1 if gradient else 0.25) + preparation

    return min(Choice(cycles(tile), tile) for tile in tiles)


_forced: ContextVar[int | None] = ContextVar("forced", default=None)


@contextmanager
def forced_tile(tile: int) -> Iterator[None]:
    """For tests and tuning: plans made meanwhile use this tile where it applies.

    0 stands for the direct algorithm, and `NARROW` and `STENCIL` for those kernels.
    """
    token = _forced.set(tile)
    try:
        yield
    finally:
        _forced.reset(token)
