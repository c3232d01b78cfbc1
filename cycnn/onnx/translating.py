"""From a module to a Document, by tracing it and asking each operator for its ONNX nodes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cycnn.errors import ModelError, ShapeError
from cycnn.graph import Parameter, Shape, Stored, Value, constant, topological, tracing
from cycnn.nn import Module
from cycnn.nn.calling import trace_module
from cycnn.onnx.document import Document, Node, Port
from cycnn.onnx.editing import pruned, with_constants
from cycnn.onnx.weights import statistics
from cycnn.ops.exchange import OPSET, integers

#: A multiple of a large prime must come from the batch. A second trace shows that nothing else did.
#: Both are more samples than `batching` runs one at a time.
_BATCHES = (4099, 4111)


def translate(module: Module, inputs: Sequence[Port], output_names: Sequence[str] = ()) -> Document:
    """The module's graph. The first size of each input stays open, and the rest must be numbers."""
    first, second = (_Writer(module, inputs, n).document(output_names) for n in _BATCHES)
    if len(first.nodes) != len(second.nodes) or not all(map(_same, first.nodes, second.nodes)):
        raise ModelError("its graph changes with the batch size, which the file must leave open")
    for port, other in zip(first.outputs, second.outputs, strict=True):
        sizes = zip(port.shape or (), other.shape or (), strict=True)
        port.shape = tuple(a if a == b else None for a, b in sizes)
    return first


def _same(a: Node, b: Node) -> bool:
    first, second = (
        (node.op_type, node.inputs, [np.asarray(x).tobytes() for x in node.attributes.values()])
        for node in (a, b)
    )
    return first == second


class _Writer:
    """An `ops.exchange.Writer`. Parameters become initializers, fixed numbers Constant nodes."""

    def __init__(self, module: Module, inputs: Sequence[Port], batch: int) -> None:
        self.inputs, self.batch = list(inputs), batch
        signature: list[Any] = [((batch, *(port.shape or ())[1:]), port.dtype) for port in inputs]
        try:
            self.traced = trace_module(module, signature)
        except ShapeError as error:
            hint = f"input_shape leaves out the batch, for which {batch} stands here"
            raise ShapeError(f"{error}; {hint}") from None
        self.weights = {weight: name for name, weight in reversed([*module.named_parameters()])}
        self.names: dict[Value, str] = {}
        self.nodes: list[Node] = []
        self.taken = set(self.weights.values())
        for x, port in zip(self.traced.inputs, inputs, strict=True):
            self.names[x] = self._unique(port.name)

    def document(self, output_names: Sequence[str]) -> Document:
        outputs = self.traced.outputs
        numbered = [f"output_{index}" for index in range(len(outputs))]
        finals = output_names or (numbered if len(outputs) > 1 else ["output"])
        finals = [self._unique(name) for name in finals]
        layers = {k: v for k, v in self.traced.trace.named.items() if k not in self.taken}
        self.taken.update(layers)
        with tracing():
            results = [self._name(y) for y in outputs]
        made = {node.outputs[0] for node in self.nodes}
        renames: dict[str, str] = {}
        for result, final in zip(results, finals, strict=True):
            if result not in made or renames.setdefault(result, final) != final:
                self.nodes.append(Node("Identity", final, (result,), (final,), {}))
        for name, value in layers.items():
            if self.names.get(value) in made:
                renames.setdefault(self.names[value], name)
        nodes = []
        for node in self.nodes:
            name, *reads = (renames.get(name, name) for name in (*node.outputs, *node.inputs))
            nodes.append(replace(node, name=name, inputs=tuple(reads), outputs=(name,)))
        inputs = zip(self.inputs, self.traced.inputs, strict=True)
        document = Document(
            OPSET,
            nodes,
            {name: weight.data for weight, name in reversed(self.weights.items())},
            [replace(port, name=self.names[x]) for port, x in inputs],
            [self._port(name, y) for name, y in zip(finals, outputs, strict=True)],
            {},
        )
        buffers = {name for weight, name in self.weights.items() if weight.buffer}
        return pruned(with_constants(document, buffers - statistics(document)))

    def node(
        self, op_type: str, *inputs: Value | np.ndarray | str | None, **attributes: Any
    ) -> str:
        reads = tuple(map(self._name, inputs))
        name = self._unique(f"{op_type}_{len(self.nodes)}")
        self.nodes.append(Node(op_type, name, reads, (name,), attributes))
        return name

    def sizes(self, shape: Shape, inferred: bool = False) -> np.ndarray | str:
        following = sum(map(self.follows_batch, shape))
        if following <= inferred:
            return integers(*(-1 if self.follows_batch(size) else size for size in shape))
        batch = self.node("Gather", self.node("Shape", self.traced.inputs[0]), integers(0))
        parts = [
            self.node("Mul", batch, integers(size // self.batch))
            if self.follows_batch(size)
            else integers(size)
            for size in shape
        ]
        return self.node("Concat", *parts, axis=0)

    def follows_batch(self, size: int) -> bool:
        return size > 0 and size % self.batch == 0

    def _name(self, value: Value | np.ndarray | str | None) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        value = value if isinstance(value, Value) else constant(value)
        for node in topological([value], self.names):
            if node not in self.names:
                self.names[node] = self._write(node)
        return self.names[value]

    def _write(self, node: Value) -> str:
        if isinstance(node, Parameter) and node in self.weights:
            return self.weights[node]
        if isinstance(node, Stored):
            return self.node("Constant", value=node.storage)
        assert node.op is not None
        if (name := node.op.to_onnx(node, self)) is not None:
            return name
        if (definition := node.op.expand(node)) is None:
            raise ModelError(f"{node.op} has no ONNX form")
        return self._name(definition)

    def _unique(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def _port(self, name: str, y: Value) -> Port:
        batch = (self.inputs[0].shape or (None,))[0]
        return Port(name, y.dtype, tuple(batch if n == self.batch else n for n in y.shape))
