"""Changes to a Document's graph."""

from collections.abc import Container
from dataclasses import replace
from typing import Any

import numpy as np

from cycnn.onnx.document import BFLOAT16, MAX_BYTES, Document, Node, Port
from cycnn.ops.exchange import TYPE_CODES
from cycnn.ops.importers.tensors import literal

_HALF_CODES = (TYPE_CODES["float16"], BFLOAT16)


def pruned(document: Document) -> Document:
    """Without the nodes and initializers that no output needs."""
    needed = {port.name for port in document.outputs}
    nodes = []
    for node in reversed(document.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(filter(None, node.inputs))
            nodes.append(node)
    initializers = {name: x for name, x in document.initializers.items() if name in needed}
    return replace(document, nodes=nodes[::-1], initializers=initializers)


def with_constants(document: Document, names: Container[str]) -> Document:
    """Move some initializers into Constant nodes, which marks them as no weights."""
    arrays = document.initializers
    constants = [Node("Constant", k, (), (k,), {"value": arrays[k]}) for k in arrays if k in names]
    rest = {name: array for name, array in arrays.items() if name not in names}
    return replace(document, nodes=[*constants, *document.nodes], initializers=rest)


def without_constants(document: Document) -> Document:
    """Make initializers of Constant nodes, and of the aliases that stand for equal weights."""
    arrays, nodes, room = dict(document.initializers), [], MAX_BYTES
    for node in document.nodes:
        alias = arrays.get(node.inputs[0]) if node.op_type == "Identity" else None
        if node.op_type == "Constant":
            arrays[node.outputs[0]] = literal(**node.attributes).storage
        elif alias is not None and (room := room - alias.nbytes) >= 0:
            arrays[node.outputs[0]] = alias
        else:
            nodes.append(node)
    return replace(document, nodes=nodes, initializers=arrays)


def widened(document: Document) -> Document:
    """With float32 wherever the file has half precision."""

    def wide(item: Any) -> Any:
        if isinstance(item, np.ndarray) and item.dtype == np.float16:
            return item.astype(np.float32)
        return item

    def wide_node(node: Node) -> Node:
        attributes = {name: wide(value) for name, value in node.attributes.items()}
        to = attributes.get("to")
        if node.op_type == "Cast" and isinstance(to, int) and to in _HALF_CODES:
            attributes["to"] = TYPE_CODES["float32"]
        return replace(node, attributes=attributes)

    def wide_port(port: Port) -> Port:
        return replace(port, dtype=wide(np.empty(0, port.dtype)).dtype)

    return replace(
        document,
        nodes=list(map(wide_node, document.nodes)),
        initializers={name: wide(array) for name, array in document.initializers.items()},
        inputs=list(map(wide_port, document.inputs)),
        outputs=list(map(wide_port, document.outputs)),
    )
