"""What a file asks for that cycnn cannot do, as far as that shows without an input."""

from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from cycnn.errors import ModelError
from cycnn.onnx.document import Document, Node
from cycnn.onnx.replay import SUPPLIED, signature_of
from cycnn.ops.exchange import IMPORTERS

FIRST_OPSET = 7

_WINDOWED = {"AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool"}
#: The least value of attributes that count something.
_COUNTS = (
    "blocksize dilations group kernel_shape num_groups num_outputs output_shape p size strides"
)
_LEAST = dict.fromkeys(_COUNTS.split(), 1) | {"output_padding": 0, "epsilon": 0}
_MOST = 2**20


def check_supported(document: Document) -> None:
    """Raise one ModelError that lists every fault."""
    if document.opset < FIRST_OPSET:
        raise ModelError(f"opset {document.opset} is too old: cycnn reads {FIRST_OPSET} and later")
    used = {name for node in document.nodes for name in node.inputs if name}
    used |= {port.name for port in document.outputs}
    ranks = {port.name: len(port.shape or ()) for port in document.inputs}
    ranks |= {name: array.ndim for name, array in document.initializers.items()}
    faults: dict[str, None] = {}
    for node in document.nodes:
        if node.op_type in IMPORTERS:
            found = [
                *_attribute_faults(node),
                *_port_faults(node, used),
                *_rank_faults(node, ranks),
            ]
        else:
            found = [f"operator {node.op_type}"]
        faults |= dict.fromkeys(found)
    if faults:
        raise ModelError(f"cycnn does not support {'; '.join(faults)}")


def _fits(value: Any, annotation: Any) -> bool:
    origin, options = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return any(type(value) is type(option) and value == option for option in options)
    if origin in (Union, UnionType):
        return any(_fits(value, option) for option in options)
    if origin is not None:  # a sequence
        return isinstance(value, tuple) and all(_fits(item, options[0]) for item in value)
    return annotation is not NoneType and isinstance(value, annotation)


def _in_range(node: Node, name: str, value: Any) -> bool:
    least = 0 if name == "pads" and node.op_type in _WINDOWED else _LEAST.get(name)
    numbers = value if isinstance(value, tuple) else [value]
    return least is None or all(least <= number <= _MOST for number in numbers)


def _attribute_faults(node: Node) -> Iterator[str]:
    attributes = signature_of(node.op_type).attributes
    for name, value in node.attributes.items():
        if name not in attributes or name in SUPPLIED:
            yield f"attribute {name} of {node.op_type}"
        elif not (_fits(value, attributes[name].annotation) and _in_range(node, name, value)):
            yield f"attribute {name}={value!r:.60} of {node.op_type}"
    for name, parameter in attributes.items():
        if parameter.default is parameter.empty and name not in (*node.attributes, *SUPPLIED):
            yield f"{node.op_type} without its attribute {name}"


def _port_faults(node: Node, used: set[str]) -> Iterator[str]:
    signature = signature_of(node.op_type)
    for position in range(max(len(node.inputs), len(signature.inputs))):
        parameter, given = signature.input_at(position), any(node.inputs[position : position + 1])
        if parameter is None and given:
            yield f"{node.op_type} with {len(node.inputs)} inputs"
        elif parameter and parameter.default is parameter.empty and not given:
            yield f"{node.op_type} without its input {parameter.name}"
    if not any(node.outputs):
        yield f"{node.op_type} without an output"
    most = {"Split": len(node.outputs), "LayerNormalization": 3}.get(node.op_type, 1)
    if used.intersection(node.outputs[most:]):
        yield f"the further outputs of {node.op_type}"


def _rank_faults(node: Node, ranks: dict[str, int]) -> Iterator[str]:
    if node.op_type in _WINDOWED:
        kernel = node.attributes.get("kernel_shape")
        known = [ranks.get(name, 0) - 2 for name in node.inputs]
        if (rank := max(len(kernel) if isinstance(kernel, tuple) else 0, 0, *known)) > 2:
            yield f"{rank}-D {node.op_type}"
