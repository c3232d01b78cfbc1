"""A model's layers, with their shapes, parameters and work."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from cycnn import nn
from cycnn.display import Table, shape_text
from cycnn.graph import Parameter, Shape, Value, topological
from cycnn.inspection.inputs import require_model, signature_for
from cycnn.inspection.naming import Recorded, recorded
from cycnn.onnx import OnnxModel


class Layer(NamedTuple):
    """A named value. Its counts leave out what earlier rows have counted."""

    name: str
    kind: str
    shape: Shape
    parameters: int
    multiply_adds: int


@dataclass(repr=False)
class Summary(Table):
    """What `summary` finds. It prints as a table.

    Attributes
    ----------
    layers : list of Layer
        The inputs, then every named value in the order of its making.
    """

    layers: list[Layer]
    _columns: ClassVar = {
        "name": "<",
        "kind": "<",
        "shape": "<",
        "parameters": ">",
        "multiply-adds": ">",
    }

    @property
    def parameters(self) -> int:
        """The weights in use. Batch norm's statistics are not among them."""
        return sum(layer.parameters for layer in self.layers)

    @property
    def multiply_adds(self) -> int:
        """Those of convolutions and matrix products, by the textbook algorithms."""
        return sum(layer.multiply_adds for layer in self.layers)

    def _cells(self) -> list[Sequence[str]]:
        rows: list[Sequence[str]] = [
            [name, kind, shape_text(shape), *(f"{count:,}" if count else "" for count in counts)]
            for name, kind, shape, *counts in self.layers
        ]
        return [*rows, ["total", "", "", f"{self.parameters:,}", f"{self.multiply_adds:,}"]]


def summary(model: nn.Module, *shapes: Sequence[int]) -> Summary:
    """List a model's layers or ONNX values, with their shapes, parameters and multiply-adds.

    Nothing is computed.

    Parameters
    ----------
    model : Module
    *shapes : shape
        One for each input, with the batch size. By default one sample of the size that the model
        or its preprocessing recipe states.

    Examples
    --------
    >>> cycnn.summary(nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU()), (1, 3, 10, 10)).multiply_adds
    13824
    """
    require_model(model)
    graph = recorded(model, signature_for(model, shapes))
    kinds = _kinds(model)
    layers = [Layer("(input)", x.dtype.name, x.shape, 0, 0) for x in graph.inputs]
    for name, value, nodes in shares(graph):
        weights = sum(x.size for x in nodes if isinstance(x, Parameter) and not x.buffer)
        work = sum(x.op.multiply_adds(x) for x in nodes if x.op and not x.fixed)
        kind = kinds.get(name) or kinds.get(name.rpartition("#")[0], "")
        layers.append(Layer(name, kind, value.shape, weights, work))
    return Summary(layers)


def shares(graph: Recorded) -> Iterator[tuple[str, Value, list[Value]]]:
    """Each name and its value, with the nodes that no earlier name needs."""
    named = [(name, value) for name, value in graph.named.items() if not value.fixed]
    known = {value for _, value in named}
    seen: set[Value] = set()
    for name, value in [*named, *(("(output)", y) for y in graph.outputs if y not in known)]:
        nodes = topological([value], seen)
        seen.update(nodes)
        yield name, value, nodes


def _kinds(model: nn.Module) -> dict[str, str]:
    kinds = {"(output)": type(model).__name__}
    for name, layer in model.named_modules():
        kinds[name] = type(layer).__name__
        for node in layer.document().nodes if isinstance(layer, OnnxModel) else ():
            for output in node.outputs:  # under a `Cut`, they take its prefix
                kinds[output] = kinds[f"{name}.{output}"] = node.op_type
    return kinds
