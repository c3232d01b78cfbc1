"""Grouping elementwise nodes into single passes, and ordering the work."""

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any

from cycnn.graph import Shape, Value, topological
from cycnn.graph.rewriting import postorder

Unit = tuple[Value, ...]
MAX_REGISTERS = 64  # of a pointwise program


def schedule(outputs: Sequence[Value], known: Container[Value]) -> list[Unit]:
    """The nodes that `outputs` need beyond the `known` ones, in units that each lower as one."""
    nodes = [node for node in topological(outputs, known) if node.op]
    levels = _levels(nodes)
    units = _units(nodes, levels)
    unit_of = {node: unit for unit in units for node in unit}

    def needs(unit: Unit) -> list[Unit]:
        # The longest chain goes first, so that weights are packed just before they are used.
        inputs = [value for node in unit for value in node.inputs if value in unit_of]
        return [unit_of[value] for value in sorted(inputs, key=lambda value: -levels[value])]

    # Early results are finished early: a weight gradient then frees the activations under it.
    ends = sorted((value for value in outputs if value in unit_of), key=levels.__getitem__)
    return postorder([unit_of[value] for value in ends], needs)


def reduced_axes(node: Value) -> tuple[int, ...]:
    op: Any = node.op
    return op.axes if op.elementwise else ()


def domain(node: Value) -> Shape | None:
    """The shape that an elementwise node loops over."""
    if not (node.op and node.op.elementwise):
        return None
    return node.inputs[0].shape if reduced_axes(node) else node.shape


def _flows(value: Value, consumer: Value) -> bool:
    """Whether a value can reach its consumer without going through memory."""
    return domain(value) == domain(consumer) == value.shape and not reduced_axes(value)


def _levels(nodes: Sequence[Value]) -> dict[Value, int]:
    """The number of passes over memory before each node. Only nodes of one level share a pass."""
    levels: dict[Value, int] = {}
    consumers = defaultdict(list)
    for node in nodes:
        inputs = [value for value in node.inputs if value in levels]
        levels[node] = max((levels[v] + (not _flows(v, node)) for v in inputs), default=0)
        for value in inputs:
            consumers[value].append(node)
    # A node waits for its first consumer, so that it need not be stored and read back.
    for node in reversed(nodes):
        if consumers[node] and all(_flows(node, consumer) for consumer in consumers[node]):
            levels[node] = min(levels[consumer] for consumer in consumers[node])
    return levels


def _units(nodes: Sequence[Value], levels: dict[Value, int]) -> list[Unit]:
    """Join the nodes of a level that touch the same full-size value."""
    leader = {node: node for node in nodes}

    def find(node: Value) -> Value:
        while leader[node] is not node:
            leader[node] = leader[leader[node]]
            node = leader[node]
        return node

    first_to_touch: dict[tuple[int, Value], Value] = {}
    for node in nodes:
        shape = domain(node)
        for value in (*node.inputs, node) if shape is not None else ():
            if value.shape == shape and not (value.fixed and value.size == 1 and not value.op):
                other = first_to_touch.setdefault((levels[node], value), node)
                leader[find(node)] = find(other)

    groups = defaultdict(list)
    for node in nodes:
        groups[find(node)].append(node)
    return [unit for group in groups.values() for unit in _within_limits(group)]


def _within_limits(group: Sequence[Value]) -> list[Unit]:
    """A pass has only so many registers, and reduces over one set of axes."""
    axes = next(filter(None, map(reduced_axes, group)), ())
    apart = [node for node in group if reduced_axes(node) not in ((), axes)]
    units: list[list[Value]] = [[]]
    registers: set[Value] = set()
    for node in group:
        if node not in apart:
            registers |= {node, *node.inputs}
            if len(registers) > MAX_REGISTERS and units[-1]:
                units.append([])
                registers = {node, *node.inputs}
            units[-1].append(node)
    return [*map(tuple, units), *((node,) for node in apart)]
