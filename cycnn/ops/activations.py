"""Activation functions. Each is one opcode, so a convolution can apply it to its sums."""

import math
from typing import Literal

from cycnn.errors import ShapeError
from cycnn.graph import Operand, Value
from cycnn.graph.operator import lift
from cycnn.ops.arithmetic import (
    EXP,
    IF_POSITIVE,
    LOG,
    MAXIMUM,
    MINIMUM,
    Pointwise,
    scalar,
)
from cycnn.ops.eager import operator, syntax
from cycnn.ops.exchange import Writer, imports

__all__ = [
    "clip",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "leaky_relu",
    "prelu",
    "relu",
    "relu6",
    "sigmoid",
    "silu",
    "tanh",
]


# Only gradients hold these, so they are never differentiated or saved.
_IF_BETWEEN, _GELU_GRADIENT, _HARD_SWISH_GRADIENT = (
    Pointwise(opcode, lambda *_: [], "")
    for opcode in ("IF_BETWEEN", "GELU_GRADIENT", "HARD_SWISH_GRADIENT")
)


def _between(x: Value, low: float | None, high: float | None, dy: Value) -> Value:
    """`dy` where x lies strictly between two numbers, and otherwise zero."""
    assert low is not None
    assert high is not None
    if low == 0 and high < math.inf:
        return _IF_BETWEEN(x, dy, high)
    if high < math.inf:
        dy = IF_POSITIVE(high - x, dy, 0)
    return IF_POSITIVE(x - low if low else x, dy, 0) if low > -math.inf else dy


def _write_clamp(writer: Writer, x: Value, low: Value, high: Value) -> str:
    if (scalar(low), scalar(high)) == (0, math.inf):
        return writer.node("Relu", x)
    return writer.node("Clip", x, low, high)


def _write_leaky(writer: Writer, x: Value, slope: Value) -> str:
    if scalar(slope) is None:
        return writer.node("PRelu", x, slope)
    return writer.node("LeakyRelu", x, alpha=scalar(slope))


def _write_gelu(writer: Writer, x: Value) -> str:
    _, half, one, scale = lift(x, 0.5, 1, math.sqrt(0.5))
    error = writer.node("Erf", writer.node("Mul", x, scale))
    return writer.node("Mul", writer.node("Mul", x, half), writer.node("Add", error, one))


def _leaky_derivative(dy: Value, y: Value, x: Value, slope: Value) -> list[Value]:
    sign = y if (scalar(slope) or 0) > 0 else x
    return [IF_POSITIVE(sign, dy, dy * slope), IF_POSITIVE(x, 0, dy * x)]


def _silu_derivative(dy: Value, y: Value, x: Value) -> list[Value]:
    gate = SIGMOID(x)
    return [dy * gate * (x * (1 - gate) + 1)]


# Where the output is enough for the derivative, the input need not be kept, or even stored.
CLAMP = Pointwise(
    "CLAMP", lambda dy, y, x, low, high: [_between(y, scalar(low), scalar(high), dy)], _write_clamp
)
LEAKY_RELU = Pointwise("LEAKY_RELU", _leaky_derivative, _write_leaky)
SIGMOID = Pointwise("SIGMOID", lambda dy, y, x: [dy * y * (1 - y)], "Sigmoid")
TANH = Pointwise("TANH", lambda dy, y, x: [dy * (1 - y * y)], "Tanh")
SILU = Pointwise(
    "SILU", _silu_derivative, lambda writer, x: writer.node("Mul", x, writer.node("Sigmoid", x))
)
GELU = Pointwise("GELU", lambda dy, y, x: [_GELU_GRADIENT(x, dy)], _write_gelu)
HARD_SIGMOID = Pointwise(
    "HARD_SIGMOID",
    lambda dy, y, x, slope, offset: [_between(y, 0, 1, dy * slope)],
    lambda writer, x, a, b: writer.node("HardSigmoid", x, alpha=scalar(a), beta=scalar(b)),
)
HARD_SWISH = Pointwise("HARD_SWISH", lambda dy, y, x: [_HARD_SWISH_GRADIENT(x, dy)], "HardSwish")


@operator
def clip(x: Operand, low: "Operand | None" = None, high: "Operand | None" = None) -> Value:
    """Limit to a range. NaN stays NaN."""
    x, low, high = lift(x, -math.inf if low is None else low, math.inf if high is None else high)
    least, most = scalar(low), scalar(high)
    if least is None or most is None:
        return MINIMUM(MAXIMUM(x, low), high)
    return CLAMP(x, min(least, most), most)


@imports("Relu")
@operator
def relu(x: Value) -> Value:
    """``max(x, 0)``. NaN stays NaN."""
    return CLAMP(x, 0, math.inf)


@operator
def relu6(x: Value) -> Value:
    """``min(max(x, 0), 6)``."""
    return CLAMP(x, 0, 6)


@operator
def leaky_relu(x: Value, negative_slope: float = 0.01) -> Value:
    """``x`` where it is positive, and otherwise ``negative_slope * x``."""
    return LEAKY_RELU(x, negative_slope)


@operator
def prelu(x: Value, weight: Value) -> Value:
    """Leaky ReLU with one learnt slope, or one for each channel."""
    if weight.size != 1 and weight.shape != x.shape[1:2]:
        raise ShapeError(f"expected {weight.size} channels, got shape {x.shape}")
    return LEAKY_RELU(x, weight.reshape(weight.size, *[1] * (x.ndim - 2)))


@imports("Sigmoid")
@operator
def sigmoid(x: Value) -> Value:
    """``1 / (1 + exp(-x))``."""
    return SIGMOID(x)


@imports("Tanh")
@syntax
@operator
def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    return TANH(x)


@operator
def silu(x: Value) -> Value:
    """``x * sigmoid(x)``."""
    return SILU(x)


@operator
def gelu(x: Value, approximate: str = "none") -> Value:
    """``x`` times the normal distribution function, or its "tanh" approximation."""
    if approximate == "tanh":
        return x * SIGMOID(x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))
    if approximate != "none":
        raise ValueError(f'approximate must be "none" or "tanh", not {approximate!r}')
    return GELU(x)


@operator
def hardsigmoid(x: Value) -> Value:
    """``relu6(x + 3) / 6``."""
    return HARD_SIGMOID(x, 1 / 6, 0.5)


@imports("HardSwish")
@operator
def hardswish(x: Value) -> Value:
    """``x * hardsigmoid(x)``."""
    return HARD_SWISH(x)


@imports("LeakyRelu")
def _leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return LEAKY_RELU(x, alpha)


@imports("PRelu")
def _prelu(x: Value, slope: Value) -> Value:
    return LEAKY_RELU(x, slope)


@imports("HardSigmoid")
def _hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return HARD_SIGMOID(x, alpha, beta)


@imports("Gelu")
def _gelu(x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return gelu(x, approximate)


@imports("Swish")
def _swish(x: Value, *, alpha: float = 1.0) -> Value:
    return SILU(x) if alpha == 1 else x * SIGMOID(x * alpha)


@imports("Elu")
def _elu(x: Value, *, alpha: float = 1.0) -> Value:
    # The exponential of a large x would put inf * 0 in the gradient.
    return IF_POSITIVE(x, x, (EXP(IF_POSITIVE(x, 0, x)) - 1) * alpha)


@imports("Selu")
def _selu(
    x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> Value:
    return _elu(x, alpha=alpha) * gamma


@imports("Celu")
def _celu(x: Value, *, alpha: float = 1.0) -> Value:
    return IF_POSITIVE(x, x, (EXP(IF_POSITIVE(x, 0, x) / alpha) - 1) * alpha)


@imports("Softplus")
def _softplus(x: Value) -> Value:
    return MAXIMUM(x, 0) + LOG(EXP(-abs(x)) + 1)


@imports("Mish")
def _mish(x: Value) -> Value:
    return x * TANH(_softplus(x))


@imports("Softsign")
def _softsign(x: Value) -> Value:
    return x / (abs(x) + 1)


@imports("ThresholdedRelu")
def _thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return IF_POSITIVE(x - alpha, x, 0)
