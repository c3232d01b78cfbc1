"""An ONNX file as a module, whose `forward` replays the file's nodes."""

import copy
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from cycnn.errors import CycnnError, DtypeError, ModelError, ShapeError
from cycnn.files import StrPath
from cycnn.graph import Constant, Input, Parameter, Value, current_trace
from cycnn.graph.operator import REALS
from cycnn.nn import Module
from cycnn.nn.calling import trace_module
from cycnn.onnx.batching import Batch
from cycnn.onnx.checking import check_supported
from cycnn.onnx.document import FORMAT_KEY, Document, Port
from cycnn.onnx.editing import pruned, widened, with_constants, without_constants
from cycnn.onnx.reading import read
from cycnn.onnx.replay import Replayer
from cycnn.onnx.weights import statistics, weights
from cycnn.ops.casting import cast
from cycnn.text import printable

#: Sizes to try for open dimensions. Most ways to divide an axis leave nothing over from the last.
_LIKELY_BATCHES, _LIKELY_SIZE = (1, 840), 384


class OnnxModel(Module):
    """A model from an ONNX file, as `cycnn.load` makes it. Parameters have the file's names."""

    def __init__(self, document: Document) -> None:
        super().__init__()
        document = pruned(widened(document))
        check_supported(document)
        literals = {node.outputs[0] for node in document.nodes if node.op_type == "Constant"}
        document = without_constants(document)
        arrays, buffers = document.initializers, statistics(document)
        real = REALS[any(port.dtype == np.float64 for port in document.inputs)]
        names = weights(document, arrays.keys() - literals)
        #: The file's type for each weight, which its nodes expect whatever `astype` does.
        self._stored_types = {name: arrays[name].dtype for name in names}
        self._weights = {
            name: Parameter(arrays.pop(name), name in buffers, real, copy=False) for name in names
        }
        self._document = document
        self.metadata = {k: v for k, v in document.metadata.items() if k != FORMAT_KEY}
        self.input_shapes = tuple(_open_shape(port) for port in document.inputs)
        if all(_is_settled(port) for port in document.inputs):
            self._probe()

    def members(self) -> Iterator[tuple[str, Any]]:
        return iter(self._weights.items())

    def settings(self) -> str:
        document = self._document
        inputs = (
            f"{port.name}: ({', '.join(str(n or '?') for n in port.shape or '?')})"
            for port in document.inputs
        )
        outputs = ", ".join(port.name for port in document.outputs)
        return printable(f"{', '.join(inputs)} -> {outputs}")

    def cut(self, name: str | Sequence[str]) -> "OnnxModel":
        """The model up to a named value, or several. It shares its parameters with this one.

        It keeps the inputs, but not the `metadata`, which describes the whole model's output.

        Examples
        --------
        >>> features = cycnn.load("resnet18.onnx").cut("/global_pool/flatten/Flatten_output_0")
        >>> model = nn.Sequential(features.freeze(), nn.Linear(512, 2))
        """
        names = [name] if isinstance(name, str) else list(name)
        known = [output for node in self._document.nodes for output in node.outputs if output]
        if not names:
            raise ModelError("cut needs the name of at least one value")
        for wanted in names:
            require_name(wanted, known)
        outputs = [Port(name, REALS[0], None) for name in names]
        part = copy.copy(self)
        part._document = document = pruned(replace(self._document, outputs=outputs))
        read = {name for node in document.nodes for name in node.inputs}
        part._weights = {name: weight for name, weight in self._weights.items() if name in read}
        part.metadata = {}
        return part

    def document(self) -> Document:
        """The file's graph, with the present weights."""
        fixed = self._document.initializers
        present = {k: w.data.astype(self._stored_types[k]) for k, w in self._weights.items()}
        outputs = self._document.outputs
        if any(port.shape is None for port in outputs):  # ONNX wants at least their ranks
            with suppress(ModelError):
                outputs = [
                    Port(port.name, y.dtype, (None,) * y.ndim)
                    for port, y in zip(outputs, self._probe(), strict=True)
                ]
        document = replace(self._document, initializers=fixed | present, outputs=outputs)
        return with_constants(document, {name for name in fixed if fixed[name].dtype.kind == "f"})

    def forward(self, *inputs: Value) -> Any:
        document, trace = self._document, current_trace()
        assert trace is not None
        if len(inputs) != len(document.inputs):
            names = ", ".join(port.name for port in document.inputs)
            raise ShapeError(f"expected {len(document.inputs)} inputs ({names}), got {len(inputs)}")
        real = self.dtype or next((x.dtype for x in inputs if x.dtype in REALS), REALS[0])
        replay = Replayer(document.opset, real)
        given = {p.name: _checked(p, x, real) for p, x in zip(document.inputs, inputs, strict=True)}
        values: dict[str, Value] = {k: Constant(v) for k, v in document.initializers.items()}
        values |= self._weights | given
        batch = _batch_for(document.inputs, values, replay)
        for node in document.nodes:
            results = (batch or replay)(node, [values.get(name) for name in node.inputs])
            for name, y in zip(node.outputs, results, strict=False):
                if name:
                    values[name] = trace.named[name] = y
        outputs = [
            replay.in_precision(batch.output(p.name, values[p.name]) if batch else values[p.name])
            for p in document.outputs
        ]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _probe(self) -> list[Value]:
        """The outputs for a likely input. A graph that fits none raises the first one's error."""
        errors = []
        for batch in _LIKELY_BATCHES:
            signature = [
                (_likely_shape(p, batch), self.dtype or p.dtype if p.dtype in REALS else p.dtype)
                for p in self._document.inputs
            ]
            try:
                return trace_module(self, signature).outputs
            except CycnnError as error:
                errors.append(
                    str(error).removeprefix(f"{type(self).__name__}({self.settings()}): ")
                )
        raise ModelError(errors[0])


def require_name(name: str, known: Collection[str]) -> None:
    """Refuse a name that none of a model's values has, and suggest some that are like it."""
    if name not in known:
        from difflib import get_close_matches

        close = ", ".join(map(repr, get_close_matches(name, known)))
        advice = f"did you mean {close}?" if close else "`cycnn inspect` lists the names"
        raise ModelError(f"the model has no layer or value named {name!r}: {advice}")


def _is_settled(port: Port) -> bool:
    """Whether all sizes but a batch's are stated."""
    shape = port.shape
    return shape is not None and all(isinstance(n, int) for n in shape[len(shape) > 1 :])


def _likely_shape(port: Port, batch: int) -> tuple[int, ...]:
    sizes = enumerate(port.shape or ())
    return tuple(n if isinstance(n, int) else _LIKELY_SIZE if axis else batch for axis, n in sizes)


def _open_shape(port: Port) -> tuple[int | None, ...]:
    sizes = enumerate(port.shape or ())
    return tuple(n if isinstance(n, int) and (axis, n) != (0, 1) else None for axis, n in sizes)


def _batch_for(ports: Sequence[Port], values: dict[str, Value], replay: Replayer) -> Batch | None:
    """What replays a file that states a batch of one, if the inputs have another."""
    firsts = {port.name: port.shape[0] for port in ports if port.shape}
    batched = {name for name, size in firsts.items() if size == 1 != len(values[name])}
    if not batched:
        return None
    counts = {len(values[name]) for name in batched}
    if len(counts) > 1 or any(not isinstance(size, int) for size in firsts.values()):
        shapes = ", ".join(f"{port.name!r} {values[port.name].shape}" for port in ports)
        raise ShapeError(f"the inputs' first sizes do not fit the file or each other: {shapes}")
    if counts == {0}:  # the caller then takes the shapes from a batch of one
        raise ShapeError("an empty batch has no samples to replay")
    singles = {name: Input((1, *values[name].shape[1:]), values[name].dtype) for name in batched}
    return Batch(replay, counts.pop(), values | singles, batched)


def _checked(port: Port, x: Value, real: np.dtype) -> Value:
    """An input in the type that the graph computes with."""
    if (port.dtype in REALS) != (x.dtype in REALS):
        advice = ": scale 8-bit pictures first, as in x.astype(np.float32) / 255"
        raise DtypeError(
            f"input {port.name!r} expected {port.dtype}, got {x.dtype}"
            + (advice if x.dtype == np.uint8 else "")
        )
    expected = _open_shape(port)
    if port.shape is None or _matches(expected, x.shape):
        return cast(x, real if port.dtype in REALS else port.dtype)
    advice = ""
    for layout, axes in (("last", (0, 3, 1, 2)), ("first", (0, 2, 3, 1))):
        if x.ndim == 4 and _matches(expected, x.transpose(axes).shape):
            advice = advice or f"; for channels-{layout} pictures, pass x.transpose{axes}"
    sizes = ", ".join("any" if size is None else str(size) for size in expected)
    raise ShapeError(f"input {port.name!r} expected shape ({sizes}), got {x.shape}{advice}")


def _matches(expected: tuple[int | None, ...], shape: tuple[int, ...]) -> bool:
    return len(expected) == len(shape) and all(
        size in (None, got) for size, got in zip(expected, shape, strict=True)
    )


def load(path: StrPath) -> OnnxModel:
    """Read an ONNX file as a module, which can be called, trained, cut and saved.

    Raises
    ------
    ModelError
        If the file is broken, or uses operators or attributes that cycnn lacks. It lists them all.
    """
    document = read(path)
    try:
        return OnnxModel(document)
    except CycnnError as error:
        raise ModelError(f"{path}: {error}") from None
