"""The passes from a traced graph to executable stages."""

import os
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from cycnn.graph import (
    Parameter,
    Stored,
    Value,
    expand,
    fuse,
    rewrite,
    simplify,
    topological,
    tracing,
)
from cycnn.graph.operator import REALS
from cycnn.graph.rewriting import count_uses, join, substitute
from cycnn.graph.value import aligned_empty
from cycnn.kernels.threads import get_num_threads
from cycnn.plan.arena import place
from cycnn.plan.builder import Builder, stored_view
from cycnn.plan.chaining import chain
from cycnn.plan.elementwise import lower_elementwise
from cycnn.plan.executable import Executable, new_workspace
from cycnn.plan.memory import keep_freed, require_memory
from cycnn.plan.scheduling import domain, schedule
from cycnn.plan.views import View


class Stage(NamedTuple):
    """One native call. A later stage may use the values of earlier ones, inputs included.

    After the outputs come the `writes`, new values for parameters. Each must be the last use of the
    old value. If the `guard` is not finite, none is made, and the call raises `Halted`.
    """

    inputs: Sequence[Value]
    outputs: Sequence[Value]
    writes: Mapping[Parameter, Value] = {}
    guard: Value | None = None


def compile_graph(inputs: Sequence[Value], outputs: Sequence[Value]) -> Executable:
    """Plan one call, for the present number of threads."""
    return compile_stages([Stage(inputs, outputs)])[0]


def compile_stages(stages: Sequence[Stage], changing: Sequence[Parameter] = ()) -> list[Executable]:
    """Plan calls that share a workspace.

    What depends only on weights is computed ahead, and again when they change, except for those
    that are written or said to be `changing`.
    """
    phases = []
    for stage in stages:
        guard = [] if stage.guard is None else [stage.guard]
        phases += [[*stage.outputs, *guard], list(stage.writes.values())]
    written = [parameter for stage in stages for parameter in stage.writes]
    live: dict[Value, Value] = {p: Stored(p.storage, fixed=False) for p in (*changing, *written)}
    with tracing():
        roots = [value for phase in phases for value in phase]
        roots = rewrite(roots, live.get) if live else roots
        roots = _as_results(join(fuse(simplify(expand(roots)))))
        roots = expand(rewrite(roots, lambda v: v.op.specialise(v) if v.op else None))
        ahead = _computed_ahead(roots)
        leaves = {value: Stored(result.storage) for value, result in ahead.items()}
        remaining = iter(substitute(roots, leaves))
        phases = [[next(remaining) for _ in phase] for phase in phases]
        executables = _lower(stages, phases)
    _refresh(ahead)
    weighted = any(result.parameters for result in ahead.values())
    for executable, stage in zip(executables, stages, strict=True):
        executable.refresh = partial(_refresh, ahead) if weighted else None
        executable.sources = {leaves[value]: result.parameters for value, result in ahead.items()}
        executable.written = list(stage.writes)
    return executables


def _as_results(roots: Sequence[Value]) -> list[Value]:
    uses = count_uses(set(roots))

    def private(value: Value) -> bool:
        return uses[value] == 1

    found = [r.op.as_result(r, private) if r.op and private(r) else None for r in roots]
    return [root if new is None else new for root, new in zip(roots, found, strict=True)]


def _lower(stages: Sequence[Stage], phases: Sequence[Sequence[Value]]) -> list[Executable]:
    """Lower two phases for each stage: its outputs and guard, then its writes."""
    nodes = topological(value for phase in phases for value in phase)
    real = REALS[any(node.dtype == np.float64 and node.op and node.op.native for node in nodes)]
    builder = Builder(nodes, real, get_num_threads())
    uses = Counter([*(v for node in nodes for v in node.inputs), *(v for p in phases for v in p)])
    inputs = {v: builder.temporary(v.shape, v.dtype) for stage in stages for v in stage.inputs}
    builder.views.update(inputs)
    builder.external |= {view.buffer for view in inputs.values()}

    def compute(values: Sequence[Value], homes: Sequence[View]) -> None:
        _lower_phase(builder, values, uses)
        for value, home in zip(values, homes, strict=False):
            builder.current = [value]
            builder.copy(builder.read(value), home)

    steps, outputs = [], []
    for number, stage in enumerate(stages):
        results, writes, *later = phases[2 * number :]
        outputs.append([builder.temporary(value.shape, value.dtype) for value in stage.outputs])
        builder.external |= {view.buffer for view in outputs[-1]}
        builder.kept = _handed_on([*stage.inputs, *results, *writes], later)
        for value, home in zip(results, outputs[-1], strict=False):
            builder.want(value, home)
        compute(results, outputs[-1])
        if stage.guard is not None:
            builder.step("Guard", builder.read(results[-1]).as_shape(1))
        homes = [stored_view(parameter.storage) for parameter in stage.writes]
        builder.homes.update(zip(writes, homes, strict=True))
        compute(writes, homes)
        builder.keep()
        steps.append(builder.steps)
        builder.steps = []

    external = builder.external
    largest = max(nodes, key=lambda node: node.size)
    # Even a picture that a chain never stores needs addresses, and tables of its bands.
    require_memory(max(view.buffer.nbytes for view in builder.views.values()), largest.shape)
    chain(steps, builder)
    offsets, size = place(steps, external)
    passed = sum(buffer.nbytes for buffer in external)
    require_memory(size + passed, largest.shape)
    keep_freed(passed)
    executables = [
        Executable(builder, its_steps, offsets, size, [inputs[v] for v in stage.inputs], views)
        for stage, its_steps, views in zip(stages, steps, outputs, strict=True)
    ]
    workspace_size = max(executable.workspace_size for executable in executables)
    for executable in executables:
        executable.workspace_size = workspace_size
    return executables


def _handed_on(roots: Sequence[Value], later: Sequence[Sequence[Value]]) -> dict[Value, None]:
    """The values under some roots that later phases start from."""
    wanted = [value for phase in later for value in phase]
    known = set(topological(roots)) if wanted else set()
    wanted += [value for node in topological(wanted, known) for value in node.inputs]
    return dict.fromkeys(value for value in wanted if value in known)


def _lower_phase(builder: Builder, outputs: Sequence[Value], uses: Counter[Value]) -> None:
    for unit in schedule(outputs, builder.views):
        builder.current = unit
        first = unit[0]
        if not first.size:
            builder.views.update((v, builder.temporary(v.shape, v.dtype)) for v in unit)
        elif domain(first) is not None:
            inside = Counter(value for node in unit for value in node.inputs)
            lower_elementwise(builder, unit, {node for node in unit if uses[node] > inside[node]})
        elif first.op:
            builder.views[first] = first.op.lower(first, builder)


class _Ahead:
    """A value that depends only on weights, such as a packed filter, shared by all plans."""

    def __init__(self, value: Value) -> None:
        require_memory(value.size * value.dtype.itemsize, value.shape)
        self.storage = aligned_empty(value.shape, value.dtype)
        self.parameters = [v for v in topological([value]) if isinstance(v, Parameter)]
        self.versions: list[int] | None = None


_ahead: WeakKeyDictionary[Value, _Ahead] = WeakKeyDictionary()
_refreshing = threading.Lock()
os.register_at_fork(
    before=_refreshing.acquire,
    after_in_parent=_refreshing.release,
    after_in_child=_refreshing.release,
)


def _computed_ahead(roots: Sequence[Value]) -> dict[Value, _Ahead]:
    needed = [*roots, *(v for node in topological(roots) if not node.fixed for v in node.inputs)]
    with _refreshing:
        return {
            v: _ahead.get(v) or _ahead.setdefault(v, _Ahead(v)) for v in needed if v.fixed and v.op
        }


def _refresh(ahead: Mapping[Value, _Ahead]) -> None:
    """Recompute what is stale, by planning and running its part of the graph."""
    with _refreshing:
        versions = {v: [p.version for p in ahead[v].parameters] for v in ahead}
        stale = [value for value in ahead if ahead[value].versions != versions[value]]
        if not stale:
            return
        with tracing():
            (program,) = _lower([Stage([], stale)], [stale, []])
        storages = [ahead[value].storage for value in stale]
        program.run_steps(0, len(program.steps), new_workspace(program.workspace_size), *storages)
        for value in stale:
            ahead[value].versions = versions[value]
