"""Handing a file to protobuf in pieces, so that its size is checked first and weights pass by.

Parsed, a node can take fifty times its bytes, and each weight would be copied three times.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

from google.protobuf.message import DecodeError

from cycnn.errors import ModelError
from cycnn.onnx.document import MAX_NODES
from cycnn.onnx.schema import Model

# Protobuf's wire types, and the keys of the fields on the way to a weight's bytes.
_VARINT, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_GRAPH, _NODE, _INITIALIZER, _RAW_DATA = (number << 3 | _SIZED for number in (7, 1, 5, 9))
_MAX_PARTS = 10 * MAX_NODES
_LARGE_BYTES = 4096


class Field(NamedTuple):
    """Its key, and where in the file that starts, its content starts, and it ends."""

    key: int
    start: int
    content: int
    end: int


def parse(file: BinaryIO, size: int) -> tuple[Any, dict[int, Field]]:
    """The model, and the raw data that was left in the file, by the initializer's place."""
    _check_counts(file, size)
    model, left = Model(), {}
    for graph in _merge_others(model, file, Field(0, 0, 0, size), _GRAPH):
        model.graph.SetInParent()
        for weight in _merge_others(model.graph, file, graph, _INITIALIZER):
            tensor = model.graph.initializer.add()
            for raw in _merge_others(tensor, file, weight, _RAW_DATA):
                left[len(model.graph.initializer) - 1] = raw
    return model, left


def _merge_others(message: Any, file: BinaryIO, whole: Field, key: int) -> Iterator[Field]:
    """Merge a message's fields in order, except the large ones with this key, which are yielded."""
    merged = whole.content
    # A tensor's numbers can each be a field, and protobuf walks those far faster.
    for field in islice(_fields(file, whole), 64 if key == _RAW_DATA else None):
        if field.key == key and field.end - field.content > _LARGE_BYTES:
            message.MergeFromString(_read(file, merged, field.start))
            merged = field.end
            yield field
    message.MergeFromString(_read(file, merged, whole.end))


def _check_counts(file: BinaryIO, size: int) -> None:
    nodes = 0
    for parts, is_node in enumerate(_parts(file, size), 1):
        nodes += is_node
        if nodes > MAX_NODES:
            raise ModelError(f"it is over the limit of {MAX_NODES:,} nodes")
        if parts > _MAX_PARTS:
            raise ModelError(f"it is over the limit of {_MAX_PARTS:,} weights and other entries")


def _parts(file: BinaryIO, size: int) -> Iterator[bool]:
    for field in _fields(file, Field(0, 0, 0, size)):
        yield False
        if field.key == _GRAPH:
            yield from (inner.key == _NODE for inner in _fields(file, field))


def _fields(file: BinaryIO, whole: Field) -> Iterator[Field]:
    end = whole.content
    while (start := end) < whole.end:
        head = _read(file, start, start + 20)
        key, content = _varint(head, 0)
        if key & 7 == _SIZED:
            size, content = _varint(head, content)
        elif key & 7 == _VARINT:
            size = _varint(head, content)[1] - content
        else:
            size = _FIXED_BYTES.get(key & 7, whole.end)
        end = start + content + size
        if end > whole.end or key < 8:
            raise DecodeError
        yield Field(key, start, start + content, end)


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for place, byte in enumerate(data[at : at + 10]):
        number |= (byte & 127) << 7 * place
        if byte < 128:
            return number, at + place + 1
    raise DecodeError
