"""Checking and replaying one ONNX node, by the signature of its importer."""

import inspect
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple, get_args, get_origin

import numpy as np

from cycnn.errors import CycnnError, ModelError
from cycnn.graph import Constant, Value
from cycnn.onnx.document import Node, Unsupported
from cycnn.ops.exchange import IMPORTERS

_SUPPLIED = ("opset", "outputs")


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


def needs_numbers(node: Node, position: int) -> bool:
    """Whether an input is a setting, such as a shape, that must be known while tracing."""
    parameter = signature_of(node.op_type).input_at(position)
    return parameter is not None and parameter.annotation in (np.ndarray, np.ndarray | None)


def unsupported(node: Node, used: set[str]) -> Iterator[str]:
    """Everything about a node that cycnn cannot replay."""
    if node.op_type not in IMPORTERS:
        yield f"operator {node.op_type}"
        return
    signature = signature_of(node.op_type)
    for name, value in node.attributes.items():
        parameter = signature.attributes.get(name)
        if parameter is None or name in _SUPPLIED or isinstance(value, Unsupported):
            yield f"attribute {name} of {node.op_type}"
        elif get_origin(parameter.annotation) is Literal and not any(
            np.array_equal(value, allowed) for allowed in get_args(parameter.annotation)
        ):
            yield f"attribute {name}={value!r} of {node.op_type}"
    for name, parameter in signature.attributes.items():
        if parameter.default is parameter.empty and name not in (*node.attributes, *_SUPPLIED):
            yield f"{node.op_type} without its attribute {name}"
    for position in range(max(len(node.inputs), len(signature.inputs))):
        parameter, given = signature.input_at(position), any(node.inputs[position:][:1])
        if parameter is None and given:
            yield f"{node.op_type} with {len(node.inputs)} inputs"
        elif parameter and parameter.default is parameter.empty and not given:
            yield f"{node.op_type} without its input {parameter.name}"
    if "outputs" not in signature.attributes and used.intersection(node.outputs[1:]):
        yield f"the further outputs of {node.op_type}"


def replay(node: Node, inputs: Sequence[Value | None], opset: int) -> Sequence[Value]:
    """Build a node's outputs. An error names the node."""
    signature = signature_of(node.op_type)
    supplied = {"opset": opset, "outputs": len(node.outputs)}
    attributes = node.attributes | {k: v for k, v in supplied.items() if k in signature.attributes}
    try:
        arguments: list[Any] = [
            _numbers(value) if value is not None and needs_numbers(node, position) else value
            for position, value in enumerate(inputs)
            if signature.input_at(position)
        ]
        result = IMPORTERS[node.op_type](*arguments, **attributes)
    except (CycnnError, ValueError, TypeError, LookupError, ArithmeticError) as error:
        kind = type(error) if isinstance(error, CycnnError) else ModelError
        raise kind(f"node {node.name or node.outputs[0]!r} ({node.op_type}): {error}") from None
    return [result] if isinstance(result, Value) else result


def _numbers(value: Value) -> np.ndarray:
    if not isinstance(value, Constant):
        raise ModelError("a shape or another setting depends on the input's numbers")
    return value.storage
