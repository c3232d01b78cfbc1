"""Turning three-address code into instructions for the pointwise kernel's accumulator."""

from collections import Counter
from collections.abc import Sequence

#: An opcode and the registers of its operands. Registers number the inputs, then the instructions.
Instruction = tuple[str, tuple[int, ...]]
_COMMUTATIVE = ("ADD", "MULTIPLY", "MULTIPLY_ADD", "MAXIMUM", "MINIMUM", "EQUAL")
_NONE = -1


def assemble(
    inputs: int, code: Sequence[Instruction], outputs: Sequence[tuple[int, bool]]
) -> list[tuple[str, int, int, int, int, int]]:
    """Each output is a register, and whether it is reduced. The kernel explains the result."""
    lines = []
    for number, (opcode, (a, *others)) in enumerate(code, inputs):
        if opcode in _COMMUTATIVE and others[0] == number - 1:
            a, others[0] = others[0], a
        lines.append((opcode, a, others, a == number - 1 >= inputs))
    reads = Counter(r for _, a, others, chained in lines for r in (*others, *[a] * (not chained)))

    # An instruction feeds at most one plain output and one total. Any others get a copy.
    fed: dict[tuple[int, bool], int] = {}
    for port, (register, reduced) in enumerate(outputs, inputs):
        if register < inputs or (register, reduced) in fed:
            reads[register] += 1
            lines.append(("NOTHING", register, [], False))
            register = inputs + len(lines) - 1
        fed[register, reduced] = port

    places = {register: register for register in range(inputs)}
    free = inputs + len(outputs)
    program = []
    for number, (opcode, a, others, chained) in enumerate(lines, inputs):
        if (number, False) in fed:
            places[number] = fed[number, False]
        elif reads[number]:
            places[number], free = free, free + 1
        operands = [places[register] for register in others] or [0]
        b, c = operands[0], operands[-1]
        result, total = places.get(number, _NONE), fed.get((number, True), _NONE)
        program.append((opcode, _NONE if chained else places[a], b, c, result, total))
    return program
