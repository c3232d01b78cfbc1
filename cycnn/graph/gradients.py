"""Reverse-mode differentiation. A gradient is more graph, so it is fused and planned like any."""

from collections.abc import Mapping, Sequence

import numpy as np

from cycnn.errors import ModelError
from cycnn.graph.rewriting import topological
from cycnn.graph.value import Value, constant


def gradients(upstream: Mapping[Value, Value], leaves: Sequence[Value]) -> list[Value]:
    """The gradient of each of `leaves`, given that of each output."""
    return [
        constant(np.zeros(leaf.shape, leaf.dtype)) if gradient is None else gradient
        for leaf, gradient in zip(leaves, _backward(upstream, leaves, False), strict=True)
    ]


def _backward(
    upstream: Mapping[Value, Value], sources: Sequence[Value], stop: bool
) -> list[Value | None]:
    order = topological(upstream, set(sources) if stop else ())
    varies = set(sources)
    for node in order:
        if node.dtype.kind == "f" and not varies.isdisjoint(node.inputs):
            varies.add(node)
    totals = dict(upstream)
    for node in reversed(order):
        if node in totals and not varies.isdisjoint(node.inputs):
            for value, part in _contributions(node, totals[node]):
                if part is not None and value in varies:
                    totals[value] = totals[value] + part if value in totals else part
    return [totals.get(source) for source in sources]


def _contributions(node: Value, dy: Value) -> list[tuple[Value, Value | None]]:
    assert node.op is not None
    parts = node.op.gradient(node, dy)
    if parts is not None:
        return list(zip(node.inputs, parts, strict=True))
    definition = node.op.expand(node)
    if definition is None:
        raise ModelError(f"cannot train through {node.op}, which has no gradient")
    inputs = list(dict.fromkeys(node.inputs))
    return list(zip(inputs, _backward({definition: dy}, inputs, True), strict=True))
