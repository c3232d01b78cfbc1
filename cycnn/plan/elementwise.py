"""Lowering a unit of elementwise nodes to one pointwise program."""

from collections import Counter
from collections.abc import Container
from typing import Any

from cycnn.graph import Shape, Value
from cycnn.plan.accumulator import Instruction
from cycnn.plan.builder import Builder
from cycnn.plan.scheduling import Unit, domain, reduced_axes
from cycnn.plan.strided import Output, pointwise
from cycnn.plan.views import Order


def lower_elementwise(builder: Builder, unit: Unit, stored: Container[Value]) -> None:
    """Compute a unit in one pass, and write out those of its values that are to be `stored`."""
    shape = domain(unit[0])
    assert shape is not None
    sources = list(dict.fromkeys(x for node in unit for x in node.inputs if x not in unit))
    order = _common_order(builder, [*sources, *unit], shape)
    inputs = []
    for value in sources:
        view = builder.read(value)
        if value.shape == shape and 0 not in view.strides and view.order[-1:] != order[-1:]:
            view = builder.read(value, order)
        inputs.append(view.broadcast(shape))

    registers = {value: index for index, value in enumerate(sources)}
    code: list[Instruction] = []
    outputs = []
    for node, opcode, operands in _instructions(unit, stored):
        numbers = tuple(registers[value] for value in operands)
        if not reduced_axes(node):
            registers[node] = len(inputs) + len(code)
            code.append((opcode, numbers))
        if node in stored:
            view = builder.views[node] = builder.allocate(node, order)
            reduced = Output(view, numbers[0], opcode)
            outputs.append(reduced if reduced_axes(node) else Output(view, registers[node]))
    for value, register in registers.items():
        if value.shape == shape and (room := builder.room_to_keep(value, order)):
            outputs.append(Output(room, register))
    first = len(builder.steps)
    pointwise(builder, inputs, code, outputs, order, max(map(reduced_axes, unit)))
    # Writing the last result over an input that is in cache already saves a stream of memory.
    last = len(inputs) + len(code) - 1
    for out in (o.view for o in outputs if o.register == last and o.reduction == "NOTHING"):
        reads = Counter(view.buffer for view in inputs)
        alike = [v.buffer for v in inputs if reads[v.buffer] == 1 and v[1:] == out[1:]]
        if len(builder.steps) == first + 1 and not any(o.register < len(inputs) for o in outputs):
            builder.steps[first] = builder.steps[first]._replace(overwrites=(out.buffer, *alike))


def _instructions(unit: Unit, stored: Container[Value]) -> list[tuple[Value, str, Unit]]:
    """Each node's opcode and operands, with a product that feeds only a sum merged into it."""
    uses = Counter(value for node in unit for value in node.inputs)
    found: dict[Value, tuple[str, Unit]] = {}
    for node in unit:
        op: Any = node.op
        found[node] = (op.opcode, node.inputs)
        if op.opcode == "ADD" and not op.axes:
            for term, other in (node.inputs, node.inputs[::-1]):
                alone = term in found and uses[term] == 1 and term not in stored
                if alone and found[term][0] == "MULTIPLY":
                    found[node] = ("MULTIPLY_ADD", (*found.pop(term)[1], other))
                    break
    return [(node, *instruction) for node, instruction in found.items()]


def _common_order(builder: Builder, values: list[Value], shape: Shape) -> Order:
    """The layout of most full-size operands. A tie goes to the one that convolutions like."""
    views = [builder.views.get(v) or builder.homes.get(v) for v in values if v.shape == shape]
    orders = Counter(view.order for view in views if view and 0 not in view.strides)
    plain = tuple(sorted(range(len(shape)), key=lambda axis: shape[axis] > 1))
    return max(orders, key=lambda order: (orders[order], order != plain), default=plain)
