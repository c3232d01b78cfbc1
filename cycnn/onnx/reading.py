"""Reads an ONNX file into a Document, trusting nothing that the file says."""

import heapq
import math
import os
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from cycnn.errors import ModelError
from cycnn.files import StrPath, blaming, checked_size
from cycnn.graph.value import aligned_empty
from cycnn.onnx.document import (
    BFLOAT16,
    FORMAT_KEY,
    FORMAT_VERSION,
    MAX_BYTES,
    Document,
    Node,
    Port,
    Unsupported,
)
from cycnn.onnx.parsing import Field, parse
from cycnn.onnx.schema import Kind
from cycnn.ops.exchange import ELEMENT_TYPES

_STANDARD_DOMAINS = ("", "ai.onnx")
_NOT_ONNX = "it is cut off, or not an ONNX model"
_MAX_RANK = 32  # NumPy 1's limit
_EXTERNAL = 1
_LACKING_TYPES = {
    0: "undefined",
    8: "string",
    14: "complex64",
    15: "complex128",
    21: "uint4",
    22: "int4",
    23: "float4",
    25: "uint2",
    26: "int2",
} | dict.fromkeys((17, 18, 19, 20, 24), "float8")
# Where values are when they are not raw bytes. All narrower types are in int32_data.
_TYPED_FIELDS = {
    "float32": ("float_data", "<f4"),
    "float64": ("double_data", "<f8"),
    "int64": ("int64_data", "<i8"),
    "uint32": ("uint64_data", "<u8"),
    "uint64": ("uint64_data", "<u8"),
}


def read(path: StrPath) -> Document:
    """Read an ONNX model. Whatever is wrong with it raises a ModelError that names the file."""
    with blaming(path), _opened(path) as file:
        model, left = _parse(file)
        graph = model.graph
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        _check_format(metadata.get(FORMAT_KEY, "1"))
        opsets = [
            entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS
        ]
        if not opsets:
            raise ModelError("it names no ONNX opset, so it may be cut off")
        _check_limits(graph)
        weights = {tensor.name for tensor in graph.initializer}
        inputs = [_port(value) for value in graph.input if value.name not in weights]
        # Graph editors often add an output by name alone.
        outputs = [_port(value, untyped=1) for value in graph.output]
        order = _sorted_nodes(graph, inputs)

        folder = Path(os.path.realpath(Path(path).parent))
        nodes = [_node(node, folder) for node in order]
        initializers = {
            tensor.name: _tensor(tensor, folder, (file, left[index]) if index in left else None)
            for index, tensor in enumerate(graph.initializer)
        }
        return Document(opsets[-1], nodes, initializers, inputs, outputs, metadata)


def _opened(path: StrPath) -> BinaryIO:
    if (size := checked_size(path)) > MAX_BYTES:
        raise ModelError(f"its {size:,} bytes are over the limit of 2 GB")
    return open(path, "rb")


def _parse(file: BinaryIO) -> tuple[Any, dict[int, Field]]:
    try:
        model, left = parse(file, os.fstat(file.fileno()).st_size)
    except DecodeError as error:
        raise ModelError(_NOT_ONNX) from error
    if not model.HasField("graph"):
        raise ModelError(_NOT_ONNX)
    return model, left


def _check_format(version: str) -> None:
    if not version.isdecimal():
        raise ModelError(f"its {FORMAT_KEY} is {version!r}, not a version number")
    if int(version) > FORMAT_VERSION:
        raise ModelError(
            f"it has {FORMAT_KEY} version {version}, and this cycnn reads up to version "
            f"{FORMAT_VERSION}; upgrade cycnn"
        )


def _check_limits(graph: Any) -> None:
    if graph.sparse_initializer:
        raise ModelError("sparse initializers are unsupported")
    # The file's size does not bound this: tensors can share one stretch of external data.
    constants = (a.t for node in graph.node for a in node.attribute if a.type == Kind.TENSOR)
    total = 0
    for tensor in (*graph.initializer, *constants):
        with blaming(f"tensor {tensor.name!r}"):
            if len(tensor.dims) > _MAX_RANK:
                raise ModelError(f"it has over {_MAX_RANK} dimensions")
            if min(tensor.dims, default=0) < 0:
                raise ModelError(f"its shape {tuple(tensor.dims)} has a negative dimension")
            total += math.prod(tensor.dims) * _dtype(tensor.data_type).itemsize
    if total > MAX_BYTES:
        raise ModelError(f"its tensors claim {total:,} bytes, over the limit of 2 GB")


def _sorted_nodes(graph: Any, inputs: list[Port]) -> list[Any]:
    """Check that each name has one source; sort the nodes, keeping the file's order if it works."""
    nodes = list(graph.node)
    definitions = [(value.name, -1) for value in (*inputs, *graph.initializer)]
    definitions += [(name, i) for i, node in enumerate(nodes) for name in node.output if name]
    sources: dict[str, int] = {}
    for name, index in definitions:
        if name in sources:
            raise ModelError(f"the value {name!r} is defined twice")
        sources[name] = index
    if not graph.output:
        raise ModelError("the graph has no outputs")
    for value in graph.output:
        if value.name not in sources:
            raise ModelError(f"the output {value.name!r} is undefined")

    waiting = [0] * len(nodes)
    readers: list[list[int]] = [[] for _ in nodes]
    for index, node in enumerate(nodes):
        for name in filter(None, node.input):
            if name not in sources:
                raise ModelError(f"{_describe(node)} reads the undefined value {name!r}")
            if sources[name] >= 0:
                waiting[index] += 1
                readers[sources[name]].append(index)
    ready = [index for index, count in enumerate(waiting) if not count]
    order = []
    while ready:
        index = heapq.heappop(ready)
        order.append(nodes[index])
        for reader in readers[index]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    for node, count in zip(nodes, waiting, strict=True):
        if count:
            raise ModelError(f"the graph has a cycle at or before {_describe(node)}")
    return order


def _describe(node: Any) -> str:
    return f"node {node.name or node.op_type!r}"


def _dtype(code: int) -> np.dtype:
    if code == BFLOAT16:
        return np.dtype(np.float32)
    if code not in ELEMENT_TYPES:
        raise ModelError(f"its element type ({_LACKING_TYPES.get(code, code)}) is unsupported")
    return ELEMENT_TYPES[code]


def _port(value: Any, untyped: int = 0) -> Port:
    with blaming(f"value {value.name!r}"):
        if value.type.ByteSize() and not value.type.HasField("tensor_type"):
            raise ModelError("it is not a tensor; sequences, maps and optionals are unsupported")
        tensor = value.type.tensor_type
        # Paddle and TensorFlow converters write an open dimension as -1.
        shape = tuple(
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else dim.dim_param or None
            for dim in tensor.shape.dim
        )
        dtype = _dtype(tensor.elem_type or untyped)
        return Port(value.name, dtype, shape if tensor.HasField("shape") else None)


def _node(node: Any, folder: Path) -> Node:
    with blaming(_describe(node)):
        attributes = {entry.name: _attribute(entry, folder) for entry in node.attribute}
        if len(attributes) < len(node.attribute):
            raise ModelError("an attribute is defined twice")
    prefix = "" if node.domain in _STANDARD_DOMAINS else f"{node.domain}."
    return Node(prefix + node.op_type, node.name, tuple(node.input), tuple(node.output), attributes)


def _attribute(attribute: Any, folder: Path) -> Any:
    match attribute.type:
        case Kind.FLOAT:
            return attribute.f
        case Kind.INT:
            return attribute.i
        case Kind.STRING:  # foreign operators keep binary data here
            return attribute.s.decode(errors="replace")
        case Kind.TENSOR:
            return _tensor(attribute.t, folder)
        case Kind.FLOATS:
            return tuple(attribute.floats)
        case Kind.INTS:
            return tuple(attribute.ints)
        case Kind.STRINGS:
            return tuple(text.decode(errors="replace") for text in attribute.strings)
        case code if 0 <= code < len(Kind):
            return Unsupported(Kind(code).name.lower().replace("_", " "))
        case code:
            return Unsupported(f"kind {code}")


def _tensor(tensor: Any, folder: Path, left: tuple[BinaryIO, Field] | None = None) -> np.ndarray:
    """A native, aligned, writable array. Its raw data may have been `left` in the file."""
    dtype, shape = _dtype(tensor.data_type), tuple(tensor.dims)
    count = math.prod(shape)
    # Half floats are stored as their bits, and a bool as a byte that may be neither 0 nor 1.
    half = tensor.data_type == BFLOAT16 or dtype == np.float16
    stored = np.dtype("u2" if half else "u1" if dtype == np.bool_ else dtype).newbyteorder("<")
    with blaming(f"tensor {tensor.name!r}"):
        if tensor.data_location == _EXTERNAL:
            flat = _external(tensor, folder, stored, count)
        elif left and not tensor.raw_data:
            file, field = left
            _check_size(field.end - field.content, count * stored.itemsize, "bytes")
            flat = _numbers_at(file, field.content, stored, count)
        elif raw := tensor.raw_data:
            _check_size(len(raw), count * stored.itemsize, "bytes")
            flat = np.frombuffer(raw, stored).copy()
        else:
            name, wide = _TYPED_FIELDS.get(stored.name, ("int32_data", "<i4"))
            values = getattr(tensor, name)
            _check_size(len(values), count, "values")
            flat = np.array(values, wide).astype(stored, copy=False)
        if tensor.data_type == BFLOAT16:  # the upper half of a float32
            flat = np.left_shift(flat, 16, dtype=np.uint32).view(dtype)
        elif half:
            flat = flat.view("<f2")
        return flat.astype(dtype, copy=False).reshape(shape)


def _check_size(found: int, needed: int, unit: str) -> None:
    if found != needed:
        raise ModelError(f"its shape needs {needed:,} {unit}, but it has {found:,}")


def _external(tensor: Any, folder: Path, stored: np.dtype, count: int) -> np.ndarray:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, needed = entries.get("location", ""), count * stored.itemsize
    with blaming(f"external data {location!r}"):
        source = _locate(location, folder)
        offset = int(entries.get("offset", 0))
        if offset < 0:
            raise ModelError(f"the offset {offset} is negative")
        _check_size(int(entries.get("length", needed)), needed, "bytes")
        if (size := checked_size(source)) < offset + needed:
            raise ModelError(f"it is cut off at {size:,} bytes, short of {offset + needed:,}")
        with open(source, "rb") as file:
            return _numbers_at(file, offset, stored, count)


def _numbers_at(file: BinaryIO, offset: int, stored: np.dtype, count: int) -> np.ndarray:
    numbers = aligned_empty((count,), stored)
    file.seek(offset)
    _check_size(file.readinto(numbers.data), numbers.nbytes, "bytes")  # type: ignore[attr-defined]
    return numbers


def _locate(location: str, folder: Path) -> Path:
    """Follow `location` to its file. `folder` has no symlinks in it."""
    relative = Path(location)
    if not relative.is_absolute() and ".." not in relative.parts:
        source = Path(os.path.realpath(folder / relative))
        if source.is_relative_to(folder) or _is_hub_blob(source, folder):
            return source
    raise ModelError("it lies outside the model's folder")


def _is_hub_blob(source: Path, folder: Path) -> bool:
    """Whether `folder` is a snapshot in a Hugging Face cache, and `source` a blob of that cache.

    CACHE/models--NAME/snapshots/REVISION/FILE links to CACHE/models--NAME/blobs/HASH, which newer
    clients link on to CACHE/blobs/XX/HASH.
    """
    repositories = (path.parent for path in folder.parents if path.match("models--*/snapshots"))
    return any(
        source.parent in (repository / "blobs", repository.parent / "blobs" / source.name[:2])
        for repository in repositories
    )
