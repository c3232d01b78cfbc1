"""Strided views of buffers that have no address yet."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cycnn.graph import Shape

#: An order lists axes from the slowest in memory to the fastest.
Order = tuple[int, ...]
CHANNELS_LAST: Order = (0, 2, 3, 1)
PLANES: Order = (0, 1, 2, 3)


class Buffer:
    """A run of numbers: in `storage`, in an array of the caller's, or else in the arena."""

    def __init__(self, size: int, dtype: np.dtype, storage: np.ndarray | None = None) -> None:
        self.nbytes, self.dtype, self.storage = size * dtype.itemsize, dtype, storage


class View(NamedTuple):
    """NumPy's idea of a view, with the offset and the strides counted in elements."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: tuple[int, ...]

    @staticmethod
    def dense(buffer: Buffer, shape: Shape, order: Order | None = None) -> "View":
        strides, step = [0] * len(shape), 1
        for axis in reversed(order or range(len(shape))):
            strides[axis] = step
            step *= shape[axis]
        return View(buffer, 0, shape, tuple(strides))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> Order:
        """Its axes by falling stride. Those that have no stride to speak of come first."""
        steps = [abs(s) if n > 1 and s else math.inf for n, s in self.axes()]
        return tuple(sorted(range(len(steps)), key=lambda axis: -steps[axis]))

    def axes(self) -> list[tuple[int, int]]:
        return list(zip(self.shape, self.strides, strict=True))

    def fits(self, order: Order, dense: bool = False) -> bool:
        """Whether the last axis of `order` is contiguous or, if `dense`, the whole view is."""
        wanted = View.dense(self.buffer, self.shape, order).strides
        checked = order if dense else order[-1:]
        return all(self.shape[a] == 1 or self.strides[a] == wanted[a] for a in checked)

    def same_as(self, other: "View") -> bool:
        return self[:3] == other[:3] and self.same_strides(other)

    def same_strides(self, other: "View") -> bool:
        return all(n == 1 or s == other.strides[a] for a, (n, s) in enumerate(self.axes()))

    def transpose(self, axes: Sequence[int]) -> "View":
        shape, strides = map(self.shape.__getitem__, axes), map(self.strides.__getitem__, axes)
        return View(self.buffer, self.offset, tuple(shape), tuple(strides))

    def take(self, index: Sequence[slice]) -> "View":
        offset, shape, strides = self.offset, list(self.shape), list(self.strides)
        for axis, part in enumerate(index):
            positions = range(shape[axis])[part]
            offset += positions.start * strides[axis]
            shape[axis], strides[axis] = len(positions), positions.step * strides[axis]
        return View(self.buffer, offset, tuple(shape), tuple(strides))

    def broadcast(self, shape: Shape) -> "View":
        strides = [0] * (len(shape) - len(self.shape)) + [s if n > 1 else 0 for n, s in self.axes()]
        return View(self.buffer, self.offset, shape, tuple(strides))

    def reshape(self, shape: Shape) -> "View | None":
        """The same elements in another shape, unless that takes a copy."""
        old = [(n, s) for n, s in self.axes() if n > 1]
        strides, left, step = [], 1, 1
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, step = old.pop()
            while left % size:
                more, outer_step = old.pop()
                if outer_step != left * step:
                    return None
                left *= more
            strides.append(step)
            left, step = left // size, step * size
        return View(self.buffer, self.offset, shape, tuple(reversed(strides)))

    def as_shape(self, *shape: int) -> "View":
        """`reshape`, for views that are known to allow it."""
        view = self.reshape(shape)
        assert view is not None
        return view

    def array(self, memory: np.ndarray, start: int = 0) -> np.ndarray:
        """The view as an array, given where its buffer starts. NumPy checks the bounds."""
        dtype = self.buffer.dtype
        if not self.size:
            return np.empty(self.shape, dtype)
        strides = [step * dtype.itemsize if n > 1 else dtype.itemsize for n, step in self.axes()]
        return np.ndarray(self.shape, dtype, memory, start + self.offset * dtype.itemsize, strides)
