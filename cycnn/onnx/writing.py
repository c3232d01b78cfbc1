"""Writes a Document as one self-contained ONNX file."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from cycnn.errors import ModelError
from cycnn.files import StrPath, write_atomically
from cycnn.onnx.document import (
    FORMAT_KEY,
    FORMAT_VERSION,
    MAX_BYTES,
    MAX_NODES,
    Document,
    Port,
)
from cycnn.onnx.schema import Kind, Model
from cycnn.ops.exchange import TYPE_CODES

# The IR version that each opset brought in. Old runtimes refuse a newer one than they know.
# Version 3 is left out because it wants every initializer listed as an input.
_IR_VERSIONS = {1: 4, 10: 5, 11: 6, 12: 7, 15: 8, 19: 9, 21: 10, 23: 11, 24: 12, 25: 13, 28: 14}


def write(document: Document, path: StrPath) -> None:
    """Save `document` atomically. ONNX's checker wants at least the rank of every port."""
    try:
        data = _model(document).SerializeToString()
        _check_size(len(data))
    except ModelError as error:
        raise ModelError(f"cannot write {path}: {error}") from error
    write_atomically(path, data)


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ModelError(f"its {size:,} bytes are over the limit of 2 GB")


def _model(document: Document) -> Any:
    if len(document.nodes) > MAX_NODES:
        raise ModelError(f"its {len(document.nodes):,} nodes are over the limit of {MAX_NODES:,}")
    _check_size(sum(array.nbytes for array in document.initializers.values()))
    version = max(ir for opset, ir in _IR_VERSIONS.items() if opset <= document.opset)
    model = Model(ir_version=version, producer_name="cycnn")
    model.opset_import.add(domain="", version=document.opset)
    for key, value in (document.metadata | {FORMAT_KEY: str(FORMAT_VERSION)}).items():
        model.metadata_props.add(key=key, value=value)

    graph = model.graph
    graph.name = "model"
    names = set()
    for node in document.nodes:
        if "." in node.op_type:
            raise ModelError(f"the operator {node.op_type!r} is of a foreign domain")
        graph.node.add(
            op_type=node.op_type,
            name="" if node.name in names else node.name,  # ONNX Runtime refuses a repeated name
            input=node.inputs,
            output=node.outputs,
            attribute=[{"name": k, **_attribute(k, v)} for k, v in node.attributes.items()],
        )
        names.add(node.name)
    for name, array in document.initializers.items():
        graph.initializer.add(name=name, **_tensor(array))
    for ports, values in (document.inputs, graph.input), (document.outputs, graph.output):
        for port in ports:
            values.add(name=port.name, type={"tensor_type": _tensor_type(port)})
    return model


def _code(dtype: np.dtype) -> int:
    if dtype.name not in TYPE_CODES:
        raise ModelError(f"the element type {dtype} is unsupported")
    return TYPE_CODES[dtype.name]


def _tensor(array: np.ndarray) -> dict[str, Any]:
    raw = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return {"data_type": _code(array.dtype), "dims": array.shape, "raw_data": raw}


def _tensor_type(port: Port) -> dict[str, Any]:
    fields: dict[str, Any] = {"elem_type": _code(np.dtype(port.dtype))}
    if port.shape is not None:
        # protobuf leaves a field that is given None unset, which is how ONNX says "unknown".
        dims = [{"dim_param" if isinstance(d, str) else "dim_value": d} for d in port.shape]
        fields["shape"] = {"dim": dims}
    return fields


def _attribute(name: str, value: Any) -> dict[str, Any]:
    match value:
        case np.ndarray():
            return {"type": Kind.TENSOR, "t": _tensor(value)}
        case str():
            return {"type": Kind.STRING, "s": value.encode()}
        case Integral():
            return {"type": Kind.INT, "i": int(value)}
        case Real():
            return {"type": Kind.FLOAT, "f": float(value)}
        case [*items] if all(isinstance(item, Integral) for item in items):
            return {"type": Kind.INTS, "ints": [int(item) for item in items]}
        case [*items] if all(isinstance(item, Real) for item in items):
            return {"type": Kind.FLOATS, "floats": [float(item) for item in items]}
        case [*items] if all(isinstance(item, str) for item in items):
            return {"type": Kind.STRINGS, "strings": [item.encode() for item in items]}
    raise ModelError(f"the attribute {name!r} has the unsupported value {value!r}")
