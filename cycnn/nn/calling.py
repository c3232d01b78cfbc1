"""Calling a module: tracing its `forward`, keeping its plans, and going backward."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cycnn.errors import CycnnError, DtypeError, NotFiniteError, SettingError, ShapeError
from cycnn.graph import Input, Parameter, Shape, Trace, Value, current_trace, gradients, tracing
from cycnn.graph.operator import REALS, lift
from cycnn.graph.rewriting import simplify
from cycnn.graph.value import constant
from cycnn.kernels.threads import get_num_threads
from cycnn.nn.random import new_seed
from cycnn.ops.eager import input_dtype
from cycnn.plan import PlanCache, Stage, compile_graph, compile_stages, new_workspace

if TYPE_CHECKING:
    from cycnn.nn.module import Module

Signature = Sequence[tuple[Shape, np.dtype]]


class Traced(NamedTuple):
    inputs: list[Value]
    outputs: list[Value]
    trace: Trace
    #: Puts one thing for each output in the form that `forward` returned.
    pack: Callable[[list[Any]], Any]


def trace_module(module: "Module", signature: Signature, training: bool = False) -> Traced:
    """Build the graph of a module for inputs of some shapes and types."""
    inputs: list[Value] = [Input(shape, dtype) for shape, dtype in signature]
    with tracing(training) as trace:
        trace.layer_names = {id(layer): name for name, layer in reversed([*module.named_modules()])}
        result = module(*inputs)
    several = isinstance(result, tuple | list)
    outputs = list(result) if several else [result]
    if not all(isinstance(output, Value | np.ndarray) for output in outputs):
        raise TypeError(f"{type(module).__name__}.forward must return a value or a tuple of them")
    outputs = [lift(output)[0] for output in outputs]
    if training:  # some forms are cheaper only if they are chosen before the gradient is taken
        with tracing():
            results = simplify([*outputs, *trace.updates.values()])
        trace.updates = dict(zip(trace.updates, results[len(outputs) :], strict=True))
        outputs = results[: len(outputs)]
    return Traced(inputs, outputs, trace, tuple if several else operator.itemgetter(0))


def call_traced(module: "Module", inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Run a `forward` inside a trace. The innermost layer puts its name on an error."""
    trace = current_trace()
    assert trace is not None
    name = trace.layer_names.get(id(module), "")
    try:
        result = module.forward(
            *(lift(x)[0] if isinstance(x, np.ndarray) else x for x in inputs), **options
        )
    except (ShapeError, DtypeError) as error:
        if not hasattr(error, "layer"):
            vars(error)["layer"] = name
            label = f"{type(module).__name__}({module.settings()})".removesuffix("()")
            error.args = (f"{f'layer {name}, ' if name else ''}{label}: {error}",)
        raise
    if name and isinstance(result, Value):
        trace.named[name] = result
    return result


def signature_of(module: "Module", arrays: Sequence[np.ndarray]) -> Signature:
    """The shapes and types that a module takes some arrays in."""
    real = module.dtype or REALS[any(a.dtype.kind == "f" and a.itemsize > 4 for a in arrays)]
    try:
        return [(array.shape, input_dtype(array, real)) for array in arrays]
    except DtypeError as error:
        raise DtypeError(f"{type(module).__name__}: {error}") from None


class Plans(PlanCache[Any]):
    """Plans that were traced from a module, and go when it changes."""

    def __init__(self) -> None:
        self._epoch: object = None
        self._revisions: list[object] = []
        self._containers: list[tuple[Any, list[Any]]] = []

    def keep_current(self, module: "Module") -> None:
        edited = self._containers and not all(_holds(*pair) for pair in self._containers)
        if self._epoch is Parameter.structure and not edited:
            return
        epoch, layers = Parameter.structure, [layer for _, layer in module.named_modules()]
        revisions: list[object] = [(id(layer), layer._revision) for layer in layers]
        revisions += [(parameter.frozen, parameter.dtype) for parameter in module.parameters()]
        if edited or revisions != self._revisions:
            self.clear()
        # A plain list of layers can change without anyone being told.
        self._containers = [
            (item, _contents(item))
            for layer in layers
            for name, item in layer.members()
            if isinstance(item, list | dict) and name not in ("", "metadata")
        ]
        self._epoch, self._revisions = epoch, revisions


def _contents(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def _holds(container: Any, items: list[Any]) -> bool:
    return len(container) == len(items) and all(map(operator.is_, _contents(container), items))


class Inference:
    def __init__(self, module: "Module", signature: Signature) -> None:
        try:
            traced = trace_module(module, signature)
        except ShapeError:
            if not any(shape[:1] == (0,) for shape, _ in signature):
                raise
            # An empty batch cannot tell what reshape's -1 stands for, but a batch of one can.
            one = [((1, *s[1:]) if s[:1] == (0,) else s, dtype) for s, dtype in signature]
            traced = trace_module(module, one)._replace(inputs=[Input(*pair) for pair in signature])
            traced.outputs[:] = [
                constant(np.empty((0, *y.shape[1:]), y.dtype)) for y in traced.outputs
            ]
        self.pack, self.forward = traced.pack, compile_graph(traced.inputs, traced.outputs)


class Training:
    """A forward and a backward stage, which share a workspace."""

    def __init__(self, module: "Module", signature: Signature) -> None:
        if any(0 in shape for shape, _ in signature):
            raise ShapeError(f"{type(module).__name__} cannot train on an empty batch")
        inputs, outputs, trace, self.pack = trace_module(module, signature, training=True)
        self.parameters = [parameter for parameter in module.parameters() if parameter.trainable]
        self.upstream = [Input(y.shape, y.dtype) for y in outputs]
        self.sources = [x for x in inputs if x.dtype in REALS]
        totals: dict[Value, Value] = {}
        with tracing():
            for y, dy in zip(outputs, self.upstream, strict=True):
                totals[y] = totals[y] + dy if y in totals else dy
            results = gradients(totals, [*self.sources, *self.parameters])
        inputs = [*inputs, trace.seed]
        stages = Stage(inputs, outputs, trace.updates), Stage(self.upstream, results)
        self.forward, self.backward = compile_stages(stages, changing=self.parameters)


class Recording(NamedTuple):
    """The last training call."""

    plan: Training
    workspace: np.ndarray
    versions: list[int]


class Caller:
    """A module's plans, and what its last training call left for `backward`."""

    def __init__(self) -> None:
        self.plans = Plans()
        self.recording: Recording | None = None
        self.last_gradients: dict[Parameter, np.ndarray] | None = None

    def call(self, module: "Module", inputs: Sequence[Any], training: bool) -> Any:
        self.plans.keep_current(module)
        arrays = []
        key: tuple[Any, ...] = training, get_num_threads()
        for x in inputs:
            arrays.append(array := np.asarray(x))
            key += array.shape, array.dtype
        plan = self.plans.get(key) or self.plans.add(
            key, (Training if training else Inference)(module, signature_of(module, arrays))
        )
        if not training:
            return plan.pack(plan.forward.run(arrays))
        last, self.recording = self.recording, None
        forward = plan.forward
        fits = last is not None and len(last.workspace) >= forward.workspace_size
        workspace = last.workspace if last and fits else new_workspace(forward.workspace_size)
        outputs = forward.run([*arrays, new_seed()], workspace)
        self.recording = Recording(plan, workspace, [p.version for p in plan.parameters])
        return plan.pack(outputs)

    def backward(self, module: "Module", upstream: Sequence[Any], lr: float | None) -> Any:
        name = type(module).__name__
        if lr is not None and not 0 <= lr < math.inf:
            raise SettingError(f"lr must be a finite number from 0 up, not {lr!r}")
        if self.recording is None:
            raise CycnnError(f"{name}.backward needs a call with training=True before it")
        plan, workspace, versions = self.recording
        if versions != [parameter.version for parameter in plan.parameters]:
            raise CycnnError(
                f"{name}'s weights changed after its last call with training=True, "
                "so backward needs a new one"
            )
        if len(upstream) == 1 < len(plan.upstream):
            upstream = upstream[0]
        arrays = list(map(np.asarray, upstream))
        expected, got = ([x.shape for x in items] for items in (plan.upstream, arrays))
        if got != expected:
            raise ShapeError(
                f"{name}.backward expected a gradient of shape {', '.join(map(str, expected))}, "
                f"got {', '.join(map(str, got))}"
            )
        results = plan.backward.run(arrays, workspace)
        dx, dw = results[: len(plan.sources)], results[len(plan.sources) :]
        self.last_gradients = dict(zip(plan.parameters, dw, strict=True))
        if lr is not None:
            if not all(np.isfinite(gradient).all() for gradient in dw):
                raise NotFiniteError(
                    f"{name}.backward: a gradient is not finite, so the weights stay as they were"
                )
            for parameter, gradient in self.last_gradients.items():
                parameter -= lr * gradient
        return dx[0] if len(dx) == 1 else tuple(dx) or None

    def gradients(self, module: "Module") -> dict[str, np.ndarray]:
        if (found := self.last_gradients) is None:
            raise CycnnError(f"{type(module).__name__} has no gradients until its backward has run")
        return {name: found[p] for name, p in module.named_parameters() if p in found}
