"""Changes to a Document's graph."""

from dataclasses import replace

from cycnn.onnx.document import Document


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
