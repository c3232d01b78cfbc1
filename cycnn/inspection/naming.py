"""A model's values by name, and a module that stops at some of them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from cycnn import nn
from cycnn.graph import Input, Value, current_trace, tracing
from cycnn.graph.operator import lift
from cycnn.inspection.inputs import require_model
from cycnn.nn.calling import Signature
from cycnn.onnx.importing import OnnxModel, require_name


class _Reached(BaseException):
    """Ends a ``forward`` early. It passes through any ``except Exception`` there."""


class _Recorder(dict[str, Value]):
    """Stands in for `Trace.named`, and numbers the later calls of a layer: "relu", "relu#2"."""

    def __init__(self, wanted: Collection[str], outer: dict[str, Value], prefix: str) -> None:
        self.wanted, self.outer, self.prefix = set(wanted), outer, prefix
        self.calls: dict[str, int] = {}

    def __setitem__(self, name: str, value: Value) -> None:
        self.outer[self.prefix + name] = value
        call = self.calls[name] = self.calls.get(name, 0) + 1
        super().__setitem__(name if call == 1 else f"{name}#{call}", value)
        if self.wanted and self.wanted <= self.keys():
            raise _Reached(self)


def record(
    model: nn.Module, inputs: Sequence[Value], until: Collection[str] = ()
) -> tuple[dict[str, Value], Any]:
    """Call a model in the present trace, and give its named values in order and its result.

    Once every name in `until` has its value, the rest of the model is not traced.
    """
    trace = current_trace()
    assert trace is not None
    outer = trace.named, trace.layer_names
    prefix = trace.layer_names.get(id(model))
    named = trace.named = _Recorder(until, trace.named, f"{prefix}." if prefix else "")
    trace.layer_names = {id(layer): name for name, layer in reversed([*model.named_modules()])}
    try:
        return named, model(*inputs)
    except _Reached as reached:
        if reached.args[0] is not named:
            raise
        return named, None
    finally:
        trace.named, trace.layer_names = outer


class Recorded(NamedTuple):
    inputs: list[Value]
    named: dict[str, Value]
    outputs: list[Value]


def recorded(model: nn.Module, signature: Signature) -> Recorded:
    """The graph of a model outside training, with its names."""
    inputs: list[Value] = [Input(shape, dtype) for shape, dtype in signature]
    with tracing():
        named, result = record(model, inputs)
    results = result if isinstance(result, tuple | list) else [result]
    return Recorded(inputs, named, [lift(y)[0] for y in results])


def look_up(named: Mapping[str, Value], name: str) -> Value:
    require_name(name, named)
    return named[name]


class Cut(nn.Module):
    """A model that ends at named layers or ONNX values, and gives their outputs.

    It shares the model's weights, so freezing or training one does the same to the other. What
    comes after the last of the names is never run. Of an ONNX model it holds only the weights in
    use; a `forward` does not tell which those are, so of other models it holds them all.

    Parameters
    ----------
    model : Module
    *names : str
        As `summary` lists them. Several names give a tuple. An unknown one is an error, at the
        first call if not before.

    Examples
    --------
    >>> backbone = cycnn.Cut(cycnn.models.create("resnet18"), "global_pool").freeze()
    >>> nn.Sequential(backbone, nn.Linear(512, 2)).output_shape((1, 3, 64, 64))
    (1, 2)
    """

    def __init__(self, model: nn.Module, *names: str) -> None:
        super().__init__()
        require_model(model)
        if not names or not all(isinstance(name, str) for name in names):
            raise TypeError(f"Cut takes a model and then one or more names, got {names!r}")
        self.model = model.cut(names) if isinstance(model, OnnxModel) else model
        self.names, self.input_shapes = names, model.input_shapes

    def forward(self, *inputs: Value) -> Any:
        named, _ = record(self.model, inputs, self.names)
        outputs = tuple(look_up(named, name) for name in self.names)
        return outputs if len(outputs) > 1 else outputs[0]

    def settings(self) -> str:
        return ", ".join(map(repr, self.names))
