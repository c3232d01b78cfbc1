"""What operators lower themselves with."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cycnn import kernels
from cycnn.graph import Shape, Stored, Value
from cycnn.plan import strided
from cycnn.plan.bands import Bands
from cycnn.plan.views import Buffer, Order, View


class Step(NamedTuple):
    """A kernel's name or a NumPy function, its arguments, and the values that it helps compute."""

    kernel: str | Callable[..., None]
    arguments: tuple[Any, ...]
    values: Sequence[Value]
    #: A buffer that it fills, and others that may share its memory if this is their last use.
    overwrites: tuple[Buffer, ...] = ()
    bands: Bands | None = None
    #: Buffers that need an address but no memory.
    unplaced: tuple[Buffer, ...] = ()

    def buffers(self) -> Iterator[Buffer]:
        return (view.buffer for view in self.views())

    def views(self) -> Iterator[View]:
        stack = list(self.arguments)
        while stack:
            item = stack.pop()
            if type(item) is int:
                continue
            if isinstance(item, View):
                yield item
            elif isinstance(item, Step):
                stack.extend(item.arguments)
            elif isinstance(item, (list, tuple)):
                stack.extend(item)


class Builder:
    """Collects steps, and knows the view that holds each value computed so far."""

    def __init__(self, nodes: Iterable[Value], real: np.dtype, threads: int) -> None:
        self.real, self.kernels, self.threads = real, kernels.build_for(real), threads
        self.steps: list[Step] = []
        self.views: dict[Value, View] = {}
        #: Where values are wanted in the end.
        self.homes: dict[Value, View] = {}
        #: The caller's arrays, and the values that a later stage needs, which cannot stay in those.
        self.external: set[Buffer] = set()
        self.kept: Collection[Value] = ()
        #: The values being lowered.
        self.current: Sequence[Value] = ()
        self._copies: dict[Value, list[View]] = {}
        self._allocated: dict[Value, View] = {}
        self._wholes = {
            part: (node, index) for node in nodes if node.op for part, index in node.op.parts(node)
        }

    def read(self, value: Value, order: Order | None = None, dense: bool = False) -> View:
        """A view of a value, copied if it does not fit `order` as `View.fits` means it."""
        if isinstance(value, Stored) and value not in self.views:
            self.views[value] = stored_view(value.storage)
        view = self.views[value]
        if order is None:
            return view
        copies = self._copies.setdefault(value, [])
        for candidate in (view, *copies):
            if candidate.fits(order, dense):
                return candidate
        copies.append(self.temporary(value.shape, value.dtype, order))
        self.copy(view, copies[-1])
        return copies[-1]

    def room_to_keep(self, value: Value, order: Order) -> View | None:
        """Where the caller must copy a value that would otherwise be lost, if there is need."""
        lost = value in self.kept and self.read(value).buffer in self.external
        if not lost or self._copies.get(value):
            return None
        self._copies[value] = [self.temporary(value.shape, value.dtype, order)]
        return self._copies[value][0]

    def keep(self) -> None:
        """End a stage, after which the caller may change its arrays."""
        for value in self.kept:
            self.current, view = [value], self.read(value)
            if room := self.room_to_keep(value, view.order):
                self.copy(view, room)
            if view.buffer in self.external:
                self.views[value] = self._copies[value][0]

    def want(self, value: Value, home: View | None) -> None:
        """Have a result computed in its final place, even if it is only renamed on the way."""
        while home is not None:
            self.homes[value] = home
            if value.op is None:
                return
            home, value = value.op.source_view(value, home), value.inputs[0]

    def allocate(self, value: Value, order: Order, dense: bool = False) -> View:
        """Room for a value that fits `order`: its final place if possible, to save a copy."""
        if value not in self._allocated:
            home = self.homes.get(value)
            if home is None and value in self._wholes:
                whole, index = self._wholes[value]
                home = self.allocate(whole, order).take(index)
            if home is None or not home.fits(order, dense):
                home = self.temporary(value.shape, value.dtype, order)
            self._allocated[value] = home
        return self._allocated[value]

    def temporary(self, shape: Shape, dtype: np.dtype, order: Order | None = None) -> View:
        return View.dense(Buffer(math.prod(shape), dtype), shape, order)

    def step(
        self, kernel: str | Callable[..., None], *arguments: Any, bands: Bands | None = None
    ) -> None:
        """Add a kernel by name, or a function to call on arrays between native stretches."""
        self.steps.append(Step(kernel, arguments, self.current, bands=bands))

    def copy(self, source: View, out: View) -> None:
        """Copy, broadcasting the source, unless it is there already."""
        if not out.size or source.same_as(out):
            return
        if out.buffer.dtype == self.real:
            strided.copy(self, source, out)
        else:
            self.step(np.copyto, out, source)

    def tasks(self, work: float, most: int) -> int:
        """How many tasks to cut `work` cycles into: a few a thread, if each is worth the trip."""
        if self.threads == 1:
            return 1
        wanted = min(int(work // 4000), 4 * self.threads, most)
        return max(1, wanted - wanted % self.threads if wanted > self.threads else wanted)


def stored_view(storage: np.ndarray) -> View:
    return View.dense(Buffer(storage.size, storage.dtype, storage), storage.shape)
