"""Activations as exporters spell them, turned back into opcodes that a convolution can absorb."""

import math
from collections.abc import Iterator

from cycnn.graph import Value
from cycnn.ops.activations import CLAMP, GELU, HARD_SIGMOID, HARD_SWISH, SIGMOID, SILU
from cycnn.ops.arithmetic import ADD, DIVIDE, ERF, MULTIPLY, SIMPLIFICATIONS, SUBTRACT, scalar
from cycnn.ops.epilogue import Dense


def _near(number: float | None, wanted: float) -> bool:
    return number is not None and math.isclose(number, wanted, rel_tol=1e-6)


def _scaled(x: Value) -> tuple[Value, float] | None:
    """A value and the number that it is multiplied by."""
    if x.op == DIVIDE and (divisor := scalar(x.inputs[1])):
        return x.inputs[0], 1 / divisor
    for a, b in (x.inputs, x.inputs[::-1]) if x.op == MULTIPLY else ():
        if (factor := scalar(b)) is not None:
            return a, factor
    return None


def _shifted(x: Value, offset: float) -> Value | None:
    """What `offset` was added to."""
    pairs = (x.inputs, x.inputs[::-1]) if x.op == ADD else ()
    return next((a for a, b in pairs if scalar(b) == offset), None)


def _ramp_of(gate: Value) -> Value | None:
    """The x of clip(x + 3, 0, 6)."""
    clipped = gate.op == CLAMP and [*map(scalar, gate.inputs[1:])] == [0, 6]
    return _shifted(gate.inputs[0], 3) if clipped else None


def _gated(x: Value, gate: Value, factor: float) -> Value | None:
    """The activation that is x * gate * factor."""
    if gate.op == SIGMOID and gate.inputs[0] is x and factor == 1:
        return SILU(x)
    if gate.op == HARD_SIGMOID and gate.inputs[0] is x and factor == 1:
        slope, offset = map(scalar, gate.inputs[1:])
        return HARD_SWISH(x) if _near(slope, 1 / 6) and offset == 0.5 else None
    if _ramp_of(gate) is x and _near(factor, 1 / 6):
        return HARD_SWISH(x)
    error = _shifted(gate, 1)
    if error is not None and error.op == ERF and factor == 0.5:
        inner, slope = _scaled(error.inputs[0]) or (None, None)
        return GELU(x) if inner is x and _near(slope, math.sqrt(0.5)) else None
    return None


def _readings(product: Value) -> Iterator[tuple[Value, Value, float]]:
    """The ways to read a product as two values and a number."""
    inner, factor = _scaled(product) or (product, 1)
    for a, b in (inner.inputs, inner.inputs[::-1]) if inner.op == MULTIPLY else ():
        yield a, b, factor
        if part := _scaled(a):
            yield part[0], b, factor * part[1]
            yield b, part[0], factor * part[1]


def _activation(product: Value) -> Value | None:
    gate, factor = _scaled(product) or (product, 1)
    if (x := _ramp_of(gate)) is not None and _near(factor, 1 / 6):
        return HARD_SIGMOID(x, 1 / 6, 0.5)
    return next((y for parts in _readings(product) if (y := _gated(*parts)) is not None), None)


def _times_reciprocal(a: Value, b: Value) -> Value | None:
    """Only where weights can absorb it: elsewhere 49 / 49 must stay exactly 1."""
    source = a.inputs[0] if a.op in (ADD, SUBTRACT) else a
    factor = scalar(b)
    if b.fixed and isinstance(source.op, Dense) and factor != 0:
        return a * (1 / (b if factor is None else factor))
    return None


SIMPLIFICATIONS.setdefault("MULTIPLY", []).append(lambda a, b: _activation(a * b))
SIMPLIFICATIONS.setdefault("DIVIDE", []).extend(
    [lambda a, b: _activation(a / b), _times_reciprocal]
)
