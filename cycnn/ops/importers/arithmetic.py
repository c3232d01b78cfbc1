"""Elementwise operators: kernels for real numbers, and NumPy for other types and for constants."""

from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

import numpy as np

from cycnn.errors import DtypeError
from cycnn.graph import Constant, Value, constant
from cycnn.graph.operator import REALS
from cycnn.ops import arithmetic as native
from cycnn.ops.activations import clip
from cycnn.ops.casting import cast
from cycnn.ops.cold import Cold, folded
from cycnn.ops.exchange import IMPORTERS, imports
from cycnn.ops.layout import broadcast_shapes, unbroadcast

Function = Callable[..., Any]


def suits_kernels(*inputs: Value) -> bool:
    """Constants go to NumPy, because a shape may need their result now."""
    return inputs[0].dtype in REALS and not all(isinstance(x, Constant) for x in inputs)


def _cold(op_type: str, function: Function, *inputs: Value, **attributes: Any) -> Value:
    with np.errstate(all="ignore"):
        sample = np.asarray(function(*(np.ones(1, x.dtype) for x in inputs)))
    result = sample.dtype if sample.dtype == bool else inputs[op_type == "Where"].dtype
    shape = broadcast_shapes(*(x.shape for x in inputs))
    derivative = _DERIVATIVES.get(op_type)
    return Cold(op_type, function, shape, result, tuple(attributes.items()), derivative)(*inputs)


def _same_type(*inputs: Value) -> None:
    if len({"real" if x.dtype in REALS else x.dtype for x in inputs}) > 1:
        raise DtypeError(f"the types {' and '.join(str(x.dtype) for x in inputs)} differ")


def _apply(op_type: str, *inputs: Value) -> Value:
    function, kernel = (_UNARY | _BINARY | _VARIADIC)[op_type]
    _same_type(*inputs)
    return (
        kernel(*inputs) if kernel and suits_kernels(*inputs) else _cold(op_type, function, *inputs)
    )


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Integers round toward zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _remainder_derivative(dy: Value, y: Value, a: Value, b: Value) -> list[Value]:
    return [unbroadcast(dy, a.shape), unbroadcast(dy * (y - a) / b, b.shape)]


_UNARY: dict[str, tuple[Function, Function | None]] = {
    "Abs": (np.abs, native.absolute),
    "Ceil": (np.ceil, None),
    "Cos": (np.cos, None),
    "Exp": (np.exp, native.exp),
    "Floor": (np.floor, None),
    "IsNaN": (np.isnan, None),
    "Log": (np.log, native.log),
    "Neg": (np.negative, native.negative),
    "Not": (np.logical_not, None),
    "Reciprocal": (np.reciprocal, lambda x: 1 / x),
    "Round": (np.round, None),
    "Sign": (np.sign, None),
    "Sin": (np.sin, None),
    "Sqrt": (np.sqrt, native.sqrt),
}
_BINARY: dict[str, tuple[Function, Function | None]] = {
    "Add": (np.add, native.add),
    "And": (np.logical_and, None),
    "Div": (_divide, native.divide),
    "Equal": (np.equal, None),
    "Greater": (np.greater, None),
    "GreaterOrEqual": (np.greater_equal, None),
    "Less": (np.less, None),
    "LessOrEqual": (np.less_equal, None),
    "Mul": (np.multiply, native.multiply),
    "Or": (np.logical_or, None),
    "Sub": (np.subtract, native.subtract),
    "Xor": (np.logical_xor, None),
}
_VARIADIC: dict[str, tuple[Function, Function | None]] = {
    "Max": (np.maximum, native.maximum),
    "Min": (np.minimum, native.minimum),
    "Sum": (np.add, native.add),
}
_DERIVATIVES: dict[str, Function] = {
    "Sin": lambda dy, y, x: [dy * _apply("Cos", x)],
    "Cos": lambda dy, y, x: [-dy * _apply("Sin", x)],
    "Mod": _remainder_derivative,
}


def _register(op_type: str) -> None:
    def unary(x: Value) -> Value:
        return _apply(op_type, x)

    def binary(a: Value, b: Value) -> Value:
        return _apply(op_type, a, b)

    def variadic(*inputs: Value) -> Value:
        return reduce(binary, inputs)

    IMPORTERS[op_type] = unary if op_type in _UNARY else binary if op_type in _BINARY else variadic


for _op_type in _UNARY | _BINARY | _VARIADIC:
    _register(_op_type)


@imports("Erf")
def _erf(x: Value) -> Value:
    return native.erf(x)


@imports("Mean")
def _mean(*inputs: Value) -> Value:
    return IMPORTERS["Sum"](*inputs) / len(inputs)


@imports("Pow")
def _power(base: Value, exponent: Value) -> Value:
    if suits_kernels(base, exponent):
        known = isinstance(exponent, Constant)
        exponent = cast(exponent, base.dtype)
        return native.power(base, folded(exponent) if known else exponent)
    return _cold("Pow", np.power, base, exponent)


@imports("Mod")
def _remainder(a: Value, b: Value, *, fmod: Literal[0, 1] = 0) -> Value:
    _same_type(a, b)
    return _cold("Mod", np.fmod if fmod else np.mod, a, b, fmod=fmod)


@imports("Clip")
def _clip(
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Value:
    low = low if min is None else constant(min, x.dtype)
    high = high if max is None else constant(max, x.dtype)
    if suits_kernels(x):
        return clip(x, low, high)
    x = x if low is None else _apply("Max", x, low)
    return x if high is None else _apply("Min", x, high)


@imports("Where")
def _where(condition: Value, yes: Value, no: Value) -> Value:
    _same_type(yes, no)
    if condition.dtype != bool:
        raise DtypeError(f"the condition must be boolean, not {condition.dtype}")
    if suits_kernels(yes, no, condition):
        return native.where(cast(condition, yes.dtype), yes, no)
    return _cold("Where", np.where, condition, yes, no)
