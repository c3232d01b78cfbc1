"""Reverse-mode differentiation. A gradient is more graph, so it is fused and planned like any."""

from collections.abc import Iterable, Mapping, Sequence

from cycnn.errors import ModelError
from cycnn.graph.rewriting import topological
from cycnn.graph.value import SYNTAX, Value, constant


def gradients(upstream: Mapping[Value, Value], leaves: Sequence[Value]) -> list[Value]:
    """The gradient of each of `leaves`, given that of each output."""
    waiting: dict[Value, None] = {}  # a stack, with each value above its inputs
    wanted, varies, totals = set(leaves), set(leaves), dict(upstream)
    found: dict[Value, Value] = {}

    def push(outputs: Iterable[Value]) -> None:
        for node in topological(outputs, waiting):
            waiting[node] = None
            if node.dtype.kind == "f" and not varies.isdisjoint(node.inputs):
                varies.add(node)

    push(upstream)
    while waiting:
        node, _ = waiting.popitem()
        if (dy := totals.pop(node, None)) is None:
            continue
        if node in wanted:
            _add(found, node, dy)
        if node.op is None or varies.isdisjoint(node.inputs):
            continue
        if (parts := node.op.gradient(node, dy)) is not None:
            for value, part in zip(node.inputs, parts, strict=True):
                if part is not None and value in varies:
                    _add(totals, value, part)
        elif (definition := node.op.expand(node)) is not None:
            # It joins the whole graph, as it may read past the node's inputs: transposes cancel.
            push([definition])
            _add(totals, definition, dy)
        else:
            raise ModelError(f"cannot train through {node.op}, which has no gradient")
    spread = SYNTAX["broadcast_to"]
    return [found[x] if x in found else spread(constant(0, x.dtype), x.shape) for x in leaves]


def _add(totals: dict[Value, Value], value: Value, part: Value) -> None:
    totals[value] = totals[value] + part if value in totals else part
