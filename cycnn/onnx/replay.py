"""Replaying one ONNX node, by the signature of its importer."""

import inspect
import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

import cycnn.ops.importers  # noqa: F401 (it fills the registry)
from cycnn.errors import CycnnError, ModelError, ShapeError
from cycnn.graph import Constant, Value, constant
from cycnn.onnx.document import Node
from cycnn.ops.casting import cast
from cycnn.ops.cold import folded
from cycnn.ops.exchange import IMPORTERS

SUPPLIED = ("opset", "outputs", "real")
_MAX_RANK = 32
_MAX_SIZE = 2**56  # so that no count of bytes overflows


class Signature(NamedTuple):
    inputs: list[inspect.Parameter]
    attributes: dict[str, inspect.Parameter]

    def input_at(self, position: int) -> inspect.Parameter | None:
        variadic = self.inputs and self.inputs[-1].kind is inspect.Parameter.VAR_POSITIONAL
        if position >= len(self.inputs) and not variadic:
            return None
        return self.inputs[min(position, len(self.inputs) - 1)]


@cache
def signature_of(op_type: str) -> Signature:
    parameters = inspect.signature(IMPORTERS[op_type]).parameters.values()
    return Signature(
        [p for p in parameters if p.kind is not p.KEYWORD_ONLY],
        {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY},
    )


@cache
def _is_setting(op_type: str, position: int) -> bool:
    parameter = signature_of(op_type).input_at(position)
    return parameter is not None and parameter.annotation in (np.ndarray, np.ndarray | None)


def needs_numbers(node: Node, position: int) -> bool:
    """Whether an input is a setting, such as a shape, that must be known while tracing."""
    return _is_setting(node.op_type, position)


def describe(node: Node) -> str:
    return f"node {node.name or node.outputs[0]!r} ({node.op_type})"


class Replayer(NamedTuple):
    """Builds nodes of one opset, in one precision."""

    opset: int
    real: np.dtype

    def __call__(self, node: Node, inputs: Sequence[Value | None]) -> list[Value]:
        """A node's outputs, as constants if they follow from constants. An error names the node."""
        try:
            with np.errstate(all="ignore"):
                read = inputs[:1] if node.op_type == "CastLike" else inputs
                if all(x is None or isinstance(x, Constant) for x in read):
                    results = list(map(folded, self._build(node, inputs)))
                    if all(isinstance(y, Constant) for y in results):
                        return results
                inputs = [
                    x if x is None or needs_numbers(node, position) else self.in_precision(x)
                    for position, x in enumerate(inputs)
                ]
                return list(map(self.in_precision, self._build(node, inputs)))
        except (ValueError, TypeError, LookupError, ArithmeticError, MemoryError) as error:
            kind = type(error) if isinstance(error, CycnnError) else ModelError
            raise kind(f"{describe(node)}: {error}") from None

    def in_precision(self, x: Value) -> Value:
        if x.dtype.kind != "f" or x.dtype == self.real:
            return x
        return constant(x.storage, self.real) if isinstance(x, Constant) else cast(x, self.real)

    def _build(self, node: Node, inputs: Sequence[Value | None]) -> list[Value]:
        signature = signature_of(node.op_type)
        supplied = {"opset": self.opset, "outputs": len(node.outputs), "real": self.real}
        attributes = node.attributes | {
            k: supplied[k] for k in supplied if k in signature.attributes
        }
        arguments: list[Any] = [
            _numbers(value) if value is not None and needs_numbers(node, position) else value
            for position, value in enumerate(inputs)
            if signature.input_at(position)
        ]
        result = IMPORTERS[node.op_type](*arguments, **attributes)
        results = [result] if isinstance(result, Value) else result[: len(node.outputs)]
        for y in results:
            if y.ndim > _MAX_RANK or math.prod(filter(None, y.shape)) > _MAX_SIZE:
                raise ShapeError(f"its result of shape {y.shape} is too large")
        return results


def _numbers(value: Value) -> np.ndarray:
    if not isinstance(value, Constant):
        raise ModelError(
            "a shape or another setting that depends on an input's numbers is unsupported"
        )
    return value.storage
