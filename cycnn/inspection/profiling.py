"""Timing the steps of a model's plan."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cycnn import nn
from cycnn.display import Table, shape_text
from cycnn.errors import ShapeError
from cycnn.graph import Parameter, Shape, Value
from cycnn.inspection.algorithms import algorithm_of, kernel_of
from cycnn.inspection.inputs import require_model
from cycnn.inspection.naming import Recorded, recorded
from cycnn.inspection.plotting import plot_steps
from cycnn.inspection.summaries import shares
from cycnn.kernels.calls import as_input
from cycnn.kernels.threads import get_num_threads
from cycnn.nn.calling import signature_of
from cycnn.plan import Executable, compile_graph, new_workspace
from cycnn.plan.builder import Step

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class StepTime(NamedTuple):
    """One step of a plan.

    Attributes
    ----------
    layer : str
        The layer whose weights it reads, if it reads any. Layers that run together in bands of
        rows are one step, named by the first and the last.
    kernel, algorithm : str
    shape : tuple of int
        That of its output.
    multiply_adds : int
    nbytes : int
        The size of its inputs, packed weights and outputs: the least memory that it must move.
    seconds : float
    """

    layer: str
    kernel: str
    algorithm: str
    shape: Shape
    multiply_adds: int
    nbytes: int
    seconds: float

    @property
    def gflops(self) -> float:
        """The rate of the textbook algorithm's work, so Winograd's can pass the CPU's peak."""
        return _gflops(self.multiply_adds, self.seconds)


@dataclass(repr=False)
class Profile(Table):
    """What `profile` measures. It prints as a table.

    Attributes
    ----------
    steps : list of StepTime
    threads : int
    """

    steps: list[StepTime]
    threads: int
    _columns: ClassVar = {
        "step": ">",
        "layer": "<",
        "output": "<",
        "ms": ">",
        "share": ">",
        "GFLOP/s": ">",
        "algorithm": "<",
    }

    @property
    def seconds(self) -> float:
        """The sum of the steps' times."""
        return sum(step.seconds for step in self.steps)

    def _cells(self) -> list[Sequence[str]]:
        total = self.seconds

        def numbers(work: int, seconds: float) -> list[str]:
            rate = f"{_gflops(work, seconds):.1f}" if work else ""
            return [f"{seconds * 1e3:.3f}", f"{seconds / (total or 1):.1%}", rate]

        rows: list[Sequence[str]] = [
            [str(index), layer, shape_text(shape), *numbers(work, seconds), algorithm]
            for index, (layer, _, algorithm, shape, work, _, seconds) in enumerate(self.steps)
        ]
        work = sum(step.multiply_adds for step in self.steps)
        return [*rows, ["", "total", "", *numbers(work, total), f"threads: {self.threads}"]]

    def plot(self) -> "Figure":
        """Draw each step's time and GFLOP/s on a Matplotlib figure. Needs the ``plot`` extra."""
        return plot_steps(self.steps)


def _gflops(multiply_adds: int, seconds: float) -> float:
    return 2e-9 * multiply_adds / seconds if seconds else 0.0


def profile(model: nn.Module, *inputs: ArrayLike, repeats: int = 20) -> Profile:
    """Time each step of the plan that a model runs on some inputs.

    The steps run in order, so each finds the caches as it does in a real call.

    Parameters
    ----------
    model : Module
    *inputs : array
    repeats : int
        The number of runs, of which each step's median is taken.
    """
    require_model(model)
    arrays = list(map(np.asarray, inputs))
    if repeats < 1:
        raise ValueError(f"repeats must be at least 1, got {repeats}")
    if not arrays or not all(array.size and array.ndim for array in arrays):
        raise ShapeError(f"profile needs a batch of inputs, got shapes {[a.shape for a in arrays]}")
    graph = recorded(model, signature_of(model, arrays))
    plan = compile_graph(graph.inputs, graph.outputs)
    arrays = [as_input(array, x.dtype) for array, x in zip(arrays, graph.inputs, strict=True)]
    times = _time_steps(plan, arrays, repeats)
    costs = zip(_work(plan.steps), map(_traffic, plan.steps), times, strict=True)
    steps = [
        StepTime(layer, kernel_of(step), algorithm_of(step), step.values[-1].shape, *cost)
        for step, layer, cost in zip(plan.steps, _layers(plan, graph), costs, strict=True)
    ]
    return Profile(steps, get_num_threads())


def _time_steps(plan: Executable, inputs: Sequence[np.ndarray], repeats: int) -> list[float]:
    workspace = new_workspace(plan.workspace_size)
    outputs = plan.run(inputs, workspace)  # packs weights, touches memory
    arrays = workspace, *inputs, *outputs
    runs = []
    for _ in range(repeats):
        clock = [perf_counter()]
        for index in range(len(plan.steps)):
            plan.run_steps(index, index + 1, *arrays)
            clock.append(perf_counter())
        runs.append(clock)
    return np.median(np.diff(runs), axis=0).tolist()


def _work(steps: Sequence[Step]) -> list[int]:
    """A value's multiply-adds are shared by its steps, except those that only rearrange."""
    made = [() if kernel_of(step) == "Copy" else step.values for step in steps]
    counts = Counter(value for values in made for value in values)
    return [sum(v.op.multiply_adds(v) // counts[v] for v in values if v.op) for values in made]


def _traffic(step: Step) -> int:
    """A step that fills a part of a buffer, as for a concatenation, is charged for that part."""
    views = {view for view in step.views() if view.buffer not in step.unplaced}
    return sum(min(view.size * view.buffer.dtype.itemsize, view.buffer.nbytes) for view in views)


def _layers(plan: Executable, graph: Recorded) -> list[str]:
    """Fusion makes new values, so weights are what still ties a step to a layer."""
    owners = {node: name for name, _, nodes in shares(graph) for node in nodes}

    def weights(leaf: Value) -> Sequence[Parameter]:
        return [leaf] if isinstance(leaf, Parameter) else plan.sources.get(leaf, ())

    def name(step: Step) -> str:
        if step.kernel == "Chain":
            names = [found for link in step.arguments[0] if (found := name(link))]
            return " to ".join(dict.fromkeys([*names[:1], *names[-1:]]))
        read = [p for value in step.values for x in value.inputs for p in weights(x)]
        return owners[max(read, key=lambda p: p.size)] if read else ""

    return list(map(name, plan.steps))
