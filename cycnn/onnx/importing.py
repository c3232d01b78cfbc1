"""An ONNX file as a module, whose `forward` replays the file's nodes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from cycnn.errors import ModelError, ShapeError
from cycnn.files import StrPath
from cycnn.graph import Constant, Parameter, Value, current_trace
from cycnn.nn import Module
from cycnn.onnx.document import FORMAT_KEY, Document, Port
from cycnn.onnx.reading import read
from cycnn.onnx.replay import needs_numbers, replay, unsupported

FIRST_OPSET = 7


class OnnxModel(Module):
    """A model from an ONNX file. Its parameters have the names of the file's initializers."""

    def __init__(self, document: Document) -> None:
        super().__init__()
        constants = [node for node in document.nodes if node.op_type == "Constant"]
        fixed = {node.outputs[0]: node.attributes["value"] for node in constants}
        document = replace(document, nodes=[n for n in document.nodes if n.op_type != "Constant"])
        _check_supported(document)
        arrays = {
            name: array.astype(np.float32) if array.dtype == np.float16 else array
            for name, array in document.initializers.items()
        }
        nodes = document.nodes
        settings = {x for n in nodes for i, x in enumerate(n.inputs) if needs_numbers(n, i)}
        statistics = {x for n in nodes if n.op_type == "BatchNormalization" for x in n.inputs[3:]}
        self._weights = {
            name: Parameter(arrays.pop(name), name in statistics, array.dtype)
            for name, array in list(arrays.items())
            if array.dtype.kind == "f" and array.ndim and name not in settings
        }
        self._document = replace(document, initializers=arrays | fixed)
        self.metadata = {k: v for k, v in document.metadata.items() if k != FORMAT_KEY}
        self.input_shapes = tuple(_open_shape(port) for port in document.inputs)

    def members(self) -> Iterator[tuple[str, Any]]:
        return iter(self._weights.items())

    def document(self) -> Document:
        """The file's graph, with the present weights."""
        weights = {name: weight.data for name, weight in self._weights.items()}
        return replace(self._document, initializers=self._document.initializers | weights)

    def forward(self, *inputs: Value) -> Any:
        document = self._document
        if len(inputs) != len(document.inputs):
            names = ", ".join(port.name for port in document.inputs)
            raise ShapeError(f"expected {len(document.inputs)} inputs ({names}), got {len(inputs)}")
        values: dict[str, Value] = {k: Constant(v) for k, v in document.initializers.items()}
        values |= self._weights
        for port, x in zip(document.inputs, inputs, strict=True):
            _check_input(port, x)
            values[port.name] = x
        trace = current_trace()
        assert trace is not None
        for node in document.nodes:
            results = replay(node, [values.get(name) for name in node.inputs], document.opset)
            made = {name: y for name, y in zip(node.outputs, results, strict=False) if name}
            values |= made
            trace.named |= made
        outputs = tuple(values[port.name] for port in document.outputs)
        return outputs[0] if len(outputs) == 1 else outputs


def _check_supported(document: Document) -> None:
    if document.opset < FIRST_OPSET:
        raise ModelError(f"opset {document.opset} is too old: cycnn reads {FIRST_OPSET} and later")
    used = {name for node in document.nodes for name in node.inputs if name}
    used |= {port.name for port in document.outputs}
    faults = dict.fromkeys(fault for node in document.nodes for fault in unsupported(node, used))
    if faults:
        raise ModelError(f"cycnn does not support {'; '.join(faults)}")


def _open_shape(port: Port) -> tuple[int | None, ...]:
    shape = port.shape or ()
    return tuple(n if axis and isinstance(n, int) else None for axis, n in enumerate(shape))


def _check_input(port: Port, x: Value) -> None:
    expected = _open_shape(port)
    if port.shape is None or _matches(expected, x.shape):
        return
    advice = ""
    if x.ndim == 4 and _matches(expected, x.transpose(0, 3, 1, 2).shape):
        advice = "; for channels-last pictures, pass x.transpose(0, 3, 1, 2)"
    sizes = ", ".join("any" if size is None else str(size) for size in expected)
    raise ShapeError(f"input {port.name!r} expected shape ({sizes}), got {x.shape}{advice}")


def _matches(expected: tuple[int | None, ...], shape: tuple[int, ...]) -> bool:
    return len(expected) == len(shape) and all(
        size in (None, got) for size, got in zip(expected, shape, strict=True)
    )


def load(path: StrPath) -> OnnxModel:
    """Read an ONNX file as a module.

    Raises
    ------
    ModelError
        If the file is broken, or uses operators or attributes that cycnn lacks. It lists them all.
    """
    document = read(path)
    try:
        return OnnxModel(document)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
