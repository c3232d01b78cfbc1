"""Binding steps to memory, and running them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import finalize

import numpy as np

from cycnn.graph import Parameter, Value
from cycnn.graph.parameter import mark_changed
from cycnn.graph.value import aligned_empty
from cycnn.kernels.calls import run_into_new
from cycnn.plan.builder import Builder, Step
from cycnn.plan.views import Buffer, View

#: Workspaces that no call is using. All plans share them, so memory follows the largest.
idle_workspaces: list[np.ndarray] = []
_NO_WORKSPACE = np.empty(0, np.uint8)
#: A larger workspace goes with its plan, or when `_PATIENCE` calls in a row used under half of it.
_ALWAYS_KEPT, _PATIENCE = 32 << 20, 100
_roomy_calls = 0


def new_workspace(size: int) -> np.ndarray:
    return aligned_empty((size,), np.uint8)


def _release_if_unneeded(size: int, needed: int) -> None:
    global _roomy_calls
    _roomy_calls = _roomy_calls + 1 if size > 2 * needed else 0
    if _roomy_calls >= _PATIENCE:
        _roomy_calls = 0
        idle_workspaces.clear()


class Halted(ArithmeticError):
    """A plan's guard met a number that is not finite, and nothing after it ran."""

    def __init__(self, outputs: list[np.ndarray]) -> None:
        super().__init__("a result is not finite")
        self.outputs = outputs


class Executable:
    """One stage of a plan. It holds no state of a call, so threads may share it."""

    def __init__(
        self,
        builder: Builder,
        steps: Sequence[Step],
        offsets: Mapping[Buffer, int],
        arena_size: int,
        inputs: Sequence[View],
        outputs: Sequence[View],
    ) -> None:
        self.steps, self._offsets = steps, offsets
        self._slots = {view.buffer: slot for slot, view in enumerate([*inputs, *outputs], 1)}
        self._types = [view.buffer.dtype for view in inputs]
        self._outputs = [(view.shape, view.buffer.dtype, view.buffer.nbytes) for view in outputs]
        #: Brings packed weights up to date.
        self.refresh: Callable[[], None] | None = None
        #: The parameters behind each leaf that was computed ahead.
        self.sources: Mapping[Value, Sequence[Parameter]] = {}
        self.written: Sequence[Parameter] = ()
        self._epoch: object = None

        passed = len(self._slots) + 1
        unplaced = [buffer for step in steps for buffer in step.unplaced]
        self._slots.update((buffer, slot) for slot, buffer in enumerate(unplaced, passed))
        sizes = [arena_size, *(buffer.nbytes for buffer in self._slots)]
        # These are never touched, so they take no memory, and are gone once the kernels are bound.
        placeholders = [np.empty(size, np.uint8) for size in sizes]
        self._kernels = builder.kernels
        kernels = self._bind(steps, placeholders)
        program = self._kernels.Program(
            kernels, placeholders[:passed], len(inputs), builder.threads
        )
        self.workspace_size: int = program.workspace_bytes
        if self.workspace_size > _ALWAYS_KEPT:
            finalize(self, idle_workspaces.clear)
        self._run_native = program.run
        all_native = all(isinstance(step.kernel, str) for step in steps)
        self.run_steps: Callable[..., bool] = program.run if all_native else self._run_mixed

    def run(
        self, inputs: Sequence[np.ndarray], workspace: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """Run on arrays of the planned shapes, in any layout and of any type that converts.

        In a `workspace` of the caller's, a later stage finds what this one leaves.
        """
        if self._epoch is not Parameter.epoch and self.refresh:
            epoch = Parameter.epoch
            self.refresh()
            self._epoch = epoch
        memory = workspace
        if memory is None:
            try:
                memory = idle_workspaces.pop()
            except IndexError:
                memory = _NO_WORKSPACE
            if len(memory) < self.workspace_size:
                del memory  # before a larger one is made
                memory = new_workspace(self.workspace_size)
        try:
            outputs, ended = run_into_new(
                self.run_steps, len(self.steps), memory, inputs, self._types, self._outputs
            )
            if not ended:
                raise Halted(outputs)
        finally:
            if workspace is None:
                idle_workspaces.append(memory)
                if len(memory) > _ALWAYS_KEPT:
                    _release_if_unneeded(len(memory), self.workspace_size)
            if self.written:
                mark_changed(self.written)
        return outputs

    def _run_mixed(self, first: int, last: int, *arrays: np.ndarray) -> bool:
        for index in range(first, last):
            function, arguments, *_ = self.steps[index]
            if not isinstance(function, str):
                if not self._run_native(first, index, *arrays):
                    return False
                with np.errstate(all="ignore"):
                    function(*self._bind(arguments, arrays))
                first = index + 1
        return bool(self._run_native(first, last, *arrays))

    def _bind(self, argument: Any, arrays: Sequence[np.ndarray]) -> Any:
        """Replace the views in a step's arguments by arrays, and steps by kernels."""
        if isinstance(argument, Step):
            if not isinstance(argument.kernel, str):
                return self._kernels.Kernel()
            return getattr(self._kernels, argument.kernel)(*self._bind(argument.arguments, arrays))
        if isinstance(argument, View):
            buffer = argument.buffer
            if buffer.storage is not None:
                return argument.array(buffer.storage)
            return argument.array(arrays[self._slots.get(buffer, 0)], self._offsets.get(buffer, 0))
        if isinstance(argument, (list, tuple)):
            return tuple([a if type(a) is int else self._bind(a, arrays) for a in argument])
        return argument
