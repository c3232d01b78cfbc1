"""Telling a file's weights from its fixed numbers. ONNX itself does not."""

from collections.abc import Container

from cycnn.onnx.document import FORMAT_KEY, Document
from cycnn.onnx.replay import needs_numbers

_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_NORMS = {"GroupNormalization", "InstanceNormalization", "LayerNormalization"}
_WEIGHTED = _PRODUCTS | _NORMS | {"BatchNormalization", "PRelu"}
_MEASURES = {"Shape", "Size"}
#: They hand on the elements of their first input.
_CARRIERS = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}


def statistics(document: Document) -> set[str]:
    return {x for n in document.nodes if n.op_type == "BatchNormalization" for x in n.inputs[3:]}


def weights(document: Document, declared: Container[str]) -> list[str]:
    """The initializers to train. Those not `declared` in the file were Constant nodes."""
    own = FORMAT_KEY in document.metadata  # cycnn writes fixed numbers as Constant nodes
    chosen, settings = (
        declared if own else _used_as_weights(document, declared),
        _settings(document),
    )
    return [
        name
        for name, array in document.initializers.items()
        if array.dtype.kind == "f" and array.size and name in chosen and name not in settings
    ]


def _settings(document: Document) -> set[str]:
    """The values that a shape or a scale is computed from."""
    found: set[str] = set()
    for node in reversed(document.nodes):
        feeds = node.op_type not in _MEASURES and not found.isdisjoint(node.outputs)
        names = node.inputs[:1] if node.op_type == "CastLike" else node.inputs
        found.update(x for i, x in enumerate(names) if x and (feeds or needs_numbers(node, i)))
    return found


def _used_as_weights(document: Document, declared: Container[str]) -> set[str]:
    """Operands of layers, and vectors that shift or scale features rather than the input."""
    arrays = document.initializers
    origins = {name: name for name in arrays}
    varying = {port.name for port in document.inputs}
    learnt: set[str] = set()  # values that have passed a layer
    sums: set[str] = set()  # a layer's own outputs, which a bias may follow
    found: set[str] = set()
    for node in document.nodes:
        if not varying.isdisjoint(node.inputs) and node.op_type not in _MEASURES:
            varying.update(filter(None, node.outputs))
        if node.op_type in _WEIGHTED or not learnt.isdisjoint(node.inputs):
            learnt.update(filter(None, node.outputs))
        if node.op_type in _WEIGHTED:
            # PyTorch writes a norm that has no weights, and group norm, with ones and zeros.
            idle = node.op_type in _NORMS and all(
                x in arrays and x not in declared and (arrays[x] == neutral).all()
                for x, neutral in zip(node.inputs[1:], (1, 0), strict=False)
            )
            found.update(() if idle else node.inputs)
            sums.add(node.outputs[0])
        elif node.op_type in _CARRIERS:
            if node.inputs[0] in origins:
                origins[node.outputs[0]] = origins[node.inputs[0]]
            if node.inputs[0] in sums:
                sums.add(node.outputs[0])
        elif node.op_type in ("Add", "Mul"):
            for x, operand in (node.inputs[:2], node.inputs[1::-1]):
                if x not in learnt or operand not in origins:
                    continue
                array, direct = arrays[origins[operand]], x in sums
                if array.size == 1:
                    chosen = direct and array.ndim > 0 and node.op_type == "Add"
                else:
                    chosen = array.size in array.shape and (direct or origins[operand] in declared)
                if chosen:
                    found.add(operand)
                    sums.update(node.outputs if direct and node.op_type == "Mul" else ())
    for node in reversed(document.nodes):  # weights may be reshaped, cast or normalised on the way
        fixed = varying.isdisjoint(node.outputs) and node.op_type not in _MEASURES
        if fixed and not found.isdisjoint(node.outputs):
            found.update(x for x in node.inputs if x not in arrays or arrays[x].ndim)
    return found
