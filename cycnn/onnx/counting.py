"""Counting a graph's parts in a file's bytes. Parsed, each could take fifty times its size."""

from collections.abc import Iterator

from google.protobuf.message import DecodeError

from cycnn.errors import ModelError
from cycnn.onnx.document import MAX_NODES

# Protobuf's wire types, and the keys of a model's graph and of a graph's node.
_VARINT, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_GRAPH, _NODE = 7 << 3 | _SIZED, 1 << 3 | _SIZED
_MAX_PARTS = 10 * MAX_NODES


def check_counts(data: bytes) -> None:
    """Refuse a model with too many nodes, or too many weights, ports and other entries."""
    nodes = 0
    for parts, is_node in enumerate(_parts(data), 1):
        nodes += is_node
        if nodes > MAX_NODES:
            raise ModelError(f"it is over the limit of {MAX_NODES:,} nodes")
        if parts > _MAX_PARTS:
            raise ModelError(f"it is over the limit of {_MAX_PARTS:,} weights and other entries")


def _parts(data: bytes) -> Iterator[bool]:
    for key, start, stop in _fields(data, 0, len(data)):
        yield False
        if key == _GRAPH:
            yield from (inner == _NODE for inner, _, _ in _fields(data, start, stop))


def _fields(data: bytes, at: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The key and the extent of each field of the message that lies from `at` to `end`."""
    while at < end:
        key, start = _varint(data, at)
        if key & 7 == _SIZED:
            size, start = _varint(data, start)
            at = start + size
        elif key & 7 == _VARINT:
            _, at = _varint(data, start)
        else:
            at = start + _FIXED_BYTES.get(key & 7, end)
        if at > end or key < 8:
            raise DecodeError
        yield key, start, at


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for place, byte in enumerate(data[at : at + 10]):
        number |= (byte & 127) << 7 * place
        if byte < 128:
            return number, at + place + 1
    raise DecodeError
