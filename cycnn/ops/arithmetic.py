"""Broadcast arithmetic. Each operator is one instruction of the pointwise kernel."""

import math
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import ClassVar

from cycnn.graph import Constant, Op, Operand, Shape, Value
from cycnn.graph.operator import lift
from cycnn.ops.casting import cast
from cycnn.ops.eager import operator, syntax
from cycnn.ops.exchange import TYPE_CODES, Writer
from cycnn.ops.layout import Transpose, broadcast_shapes, unbroadcast
from cycnn.plan import CHANNELS_LAST

#: Takes the output's gradient, the output and the inputs. Gives the first few inputs' gradients.
Derivative = Callable[..., Sequence[Value | None]]


class Pointwise(Op):
    """An opcode with its derivative and its ONNX form: a name, or a function that writes nodes."""

    opcode: str
    derivative: Derivative = field(compare=False)
    onnx: str | Callable[..., str] = field(compare=False)

    elementwise: ClassVar[bool] = True
    axes: ClassVar[tuple[int, ...]] = ()

    def shape(self, *inputs: Value) -> Shape:
        return broadcast_shapes(*(x.shape for x in inputs))

    def gradient(self, node: Value, dy: Value) -> list[Value | None]:
        parts = [*self.derivative(dy, node, *node.inputs), None, None, None]
        return [
            None if part is None else unbroadcast(part, x.shape)
            for x, part in zip(node.inputs, parts, strict=False)
        ]

    def simplify(self, node: Value, private: Callable[[Value], bool]) -> Value | None:
        rules = SIMPLIFICATIONS.get(self.opcode, ())
        for rule in rules:
            if (new := rule(*node.inputs)) is not None and new.shape == node.shape:
                return new
        return self._before_transposing(node)

    def _before_transposing(self, node: Value) -> Value | None:
        """In a channels-last graph, move next to the convolution, which can then absorb this."""
        last, first = Transpose(CHANNELS_LAST), (0, 3, 1, 2)
        moved = any(x.op == last and x.inputs[0].op and x.size > 1 for x in node.inputs)
        back = any(x.op == Transpose(first) for x in node.inputs)  # it would go round for ever
        if node.fixed or node.ndim != 4 or back or not moved:
            return None
        turned = (
            x if x.size == 1 else x[(None,) * (4 - x.ndim)].transpose(first) for x in node.inputs
        )
        return last(self(*turned))

    def to_onnx(self, node: Value, writer: Writer) -> str:
        if isinstance(self.onnx, str):
            return writer.node(self.onnx, *node.inputs)
        return self.onnx(writer, *node.inputs)

    def __repr__(self) -> str:
        return self.opcode.lower()


#: For an opcode, functions that take a node's inputs and may give a cheaper equal.
SIMPLIFICATIONS: dict[str, list[Callable[..., Value | None]]] = {}


def scalar(x: Value) -> float | None:
    """The number that a value holds, if it is a constant with one element."""
    return float(x.storage.item()) if isinstance(x, Constant) and x.size == 1 else None


def _write_mask(op_type: str) -> Callable[..., str]:
    def write(writer: Writer, a: Value, b: Value) -> str:
        return writer.node("Cast", writer.node(op_type, a, b), to=TYPE_CODES[a.dtype.name])

    return write


def _write_choice(writer: Writer, test: Value, yes: Value, no: Value) -> str:
    return writer.node("Where", writer.node("Greater", test, lift(test, 0)[1]), yes, no)


def _shared_at_ties(dy: Value, y: Value, a: Value, b: Value) -> list[Value]:
    first = dy * (EQUAL(a, y) - 0.5 * EQUAL(a, b))
    return [first, dy - first]


ADD = Pointwise("ADD", lambda dy, y, a, b: [dy, dy], "Add")
SUBTRACT = Pointwise("SUBTRACT", lambda dy, y, a, b: [dy, -dy], "Sub")
MULTIPLY = Pointwise("MULTIPLY", lambda dy, y, a, b: [dy * b, dy * a], "Mul")
DIVIDE = Pointwise("DIVIDE", lambda dy, y, a, b: [dy / b, dy / b * -y], "Div")
MAXIMUM = Pointwise("MAXIMUM", _shared_at_ties, "Max")
MINIMUM = Pointwise("MINIMUM", _shared_at_ties, "Min")
POWER: Pointwise = Pointwise(
    "POWER",
    lambda dy, y, a, b: [dy * b * POWER(a, b - 1), dy * y * LOG(IF_POSITIVE(abs(a), a, 1))],
    "Pow",
)
LESS = Pointwise("LESS", lambda *_: [], _write_mask("Less"))
EQUAL = Pointwise("EQUAL", lambda *_: [], _write_mask("Equal"))
IF_POSITIVE: Pointwise = Pointwise(
    "IF_POSITIVE",
    lambda dy, y, test, yes, no: [None, IF_POSITIVE(test, dy, 0), IF_POSITIVE(test, 0, dy)],
    _write_choice,
)
ABSOLUTE = Pointwise("ABSOLUTE", lambda dy, y, x: [dy * (LESS(0, x) - LESS(x, 0))], "Abs")
SQRT = Pointwise("SQRT", lambda dy, y, x: [0.5 * dy / y], "Sqrt")
EXP = Pointwise("EXP", lambda dy, y, x: [dy * y], "Exp")
LOG: Pointwise = Pointwise("LOG", lambda dy, y, x: [dy / x], "Log")
ERF = Pointwise("ERF", lambda dy, y, x: [dy * EXP(x * -x) * (2 / math.sqrt(math.pi))], "Erf")


def _function(name: str, op: Pointwise, doc: str) -> Callable[..., Value]:
    def build(*operands: Operand) -> Value:
        return op(*operands)

    build.__name__, build.__qualname__, build.__doc__ = name, name, doc
    return syntax(operator(build))


add = _function("add", ADD, "``a + b``, broadcast.")
subtract = _function("subtract", SUBTRACT, "``a - b``, broadcast.")
multiply = _function("multiply", MULTIPLY, "``a * b``, broadcast.")
divide = _function("divide", DIVIDE, "``a / b``, broadcast.")
maximum = _function("maximum", MAXIMUM, "The larger of each pair, or NaN if either is.")
minimum = _function("minimum", MINIMUM, "The smaller of each pair, or NaN if either is.")
less = _function("less", LESS, "1.0 where ``a < b``, and otherwise 0.0.")
equal = _function("equal", EQUAL, "1.0 where ``a == b``, and otherwise 0.0.")
absolute = _function("absolute", ABSOLUTE, "The absolute value.")
sqrt = _function("sqrt", SQRT, "The square root.")
exp = _function("exp", EXP, "The exponential.")
log = _function("log", LOG, "The natural logarithm.")
erf = _function("erf", ERF, "The error function.")


@operator
def where(test: Operand, yes: Operand, no: Operand) -> Value:
    """``yes`` where ``test`` is true or above zero, and otherwise ``no``."""
    if isinstance(test, Value) and test.dtype == bool:
        test = cast(test, next((x.dtype for x in (yes, no) if isinstance(x, Value)), "float32"))
    return IF_POSITIVE(test, yes, no)


@syntax
@operator
def negative(x: Operand) -> Value:
    """``-x``."""
    return MULTIPLY(x, -1)


@syntax
@operator
def power(base: Operand, exponent: Operand) -> Value:
    """``base ** exponent``, broadcast."""
    base, exponent = lift(base, exponent)
    known = scalar(exponent) if exponent.ndim <= base.ndim else None
    if known in (2, 3):
        return base * base if known == 2 else base * base * base
    return SQRT(base) if known == 0.5 else POWER(base, exponent)
