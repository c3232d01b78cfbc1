"""Pillow's antialiased resize, which most published ImageNet weights were trained with.

Each axis is one product with a weight matrix, columns first, rounded to 8 bits in between. The
matrix is zero away from its diagonal, so it is kept as short dense bands.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cycnn.vision.decoding import Pixels

# OpenBLAS runs a product of up to this many multiplications on the calling thread. A larger one
# would wake its thread pool, which then spins against the threads that decode.
_SERIAL_PRODUCT = 1 << 18


def _triangle(x: NDArray[np.float64]) -> NDArray[np.float64]:
    return 1 - x


def _cubic(x: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)


# Each filter's radius, and its weight at a distance within that radius.
_FILTERS: dict[str, tuple[int, Callable[[NDArray[np.float64]], NDArray[np.float64]]]] = {
    "bilinear": (1, _triangle),
    "bicubic": (2, _cubic),
}


class _Band(NamedTuple):
    start: int
    stop: int
    weights: NDArray[np.float32]  # (outputs, stop - start)


def resize(pixels: Pixels, size: tuple[int, int], method: str, rows: range, cols: range) -> Pixels:
    """Resize to `size` (height, width), computing only the given rows and columns."""
    across = _bands(pixels.shape[1], size[1], method, cols)
    down = _bands(pixels.shape[0], size[0], method, rows)
    top = down[0].start
    turned = _filter_and_transpose(pixels[top : down[-1].stop], across, 0)
    return _filter_and_transpose(turned, down, top)


@lru_cache(maxsize=16)
def _bands(source: int, target: int, method: str, window: range) -> list[_Band]:
    radius, curve = _FILTERS[method]
    scale = source / target
    stretch = max(scale, 1)  # widening the filter when shrinking is what removes the aliasing
    height = min(max(int(96 / scale), 2), 32)  # trades calls against multiplications by zero
    bands = []
    for first in window[::height]:
        centres = (np.arange(first, min(first + height, window.stop)) + 0.5) * scale
        start = max(int(centres[0] - radius * stretch + 0.5), 0)
        stop = min(int(centres[-1] + radius * stretch + 0.5), source)
        distance = np.abs(np.arange(start, stop) + 0.5 - centres[:, None]) / stretch
        weights = np.where(distance < radius, curve(distance), 0)
        weights /= weights.sum(axis=1, keepdims=True)
        bands.append(_Band(start, stop, weights.astype(np.float32)))
    return bands


def _filter_and_transpose(pixels: Pixels, bands: list[_Band], origin: int) -> Pixels:
    """Filter along the second axis and make it the first, so that two calls do both axes."""
    import cv2

    length = pixels[:, 0].size
    tile = min(max(_SERIAL_PRODUCT // max(band.weights.size for band in bands), 8), length)
    tiles = -(-length // tile)
    lines = np.zeros((max(band.stop - band.start for band in bands), tiles * tile), np.float32)
    sums = np.empty((sum(len(band.weights) for band in bands), tiles * tile), np.float32)
    line_tiles, sum_tiles = (a.reshape(-1, tiles, tile).swapaxes(0, 1) for a in (lines, sums))
    done = 0
    for start, stop, weights in bands:
        count, span = weights.shape
        strip = cv2.transpose(pixels[:, start - origin : stop - origin])
        lines[:span, :length] = strip.reshape(span, length)
        np.matmul(weights, line_tiles[:, :span], out=sum_tiles[:, done : done + count])
        done += count
    sums += 0.5
    rounded = sums.clip(0, 255, out=sums)[:, :length].astype(np.uint8)
    return rounded.reshape(done, len(pixels), *pixels.shape[2:])
