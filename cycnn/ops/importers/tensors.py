"""Operators that make tensors, or change their type."""

import math
from typing import Literal

import numpy as np

from cycnn.errors import ShapeError
from cycnn.graph import Constant, Value, constant
from cycnn.ops.casting import cast
from cycnn.ops.exchange import ELEMENT_TYPES, imports, integers
from cycnn.ops.importers.layout import listed
from cycnn.ops.layout import broadcast_to

_MAX_RANGE = 2**24


@imports("Constant")
def literal(
    *,
    value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: tuple[int, ...] | None = None,
) -> Constant:
    """A Constant node's numbers."""
    forms = [(value, None), (value_float, "f4"), (value_floats, "f4")]
    forms += [(value_int, "i8"), (value_ints, "i8")]
    given = [np.asarray(numbers, dtype) for numbers, dtype in forms if numbers is not None]
    if len(given) != 1:
        raise ShapeError(f"a Constant has one value, not {len(given)}")
    return Constant(given[0])


@imports("ConstantOfShape")
def _filled(shape: np.ndarray, *, value: np.ndarray | None = None) -> Value:
    if min(sizes := listed(shape), default=0) < 0:
        raise ShapeError(f"the shape {sizes} has a negative size")
    return broadcast_to(constant(np.float32(0) if value is None else value.reshape(())), sizes)


@imports("Range")
def _range(
    start: np.ndarray, limit: np.ndarray, delta: np.ndarray, *, stash_type: int = 1
) -> Value:
    count = max(math.ceil((limit.item() - start.item()) / delta.item()), 0)
    if count > _MAX_RANGE:
        raise ShapeError(f"its {count:,} elements are over the limit of {_MAX_RANGE:,}")
    return constant(start.item() + np.arange(count) * delta.item(), start.dtype)


@imports("Shape")
def _shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return constant(integers(*x.shape[start:end]))


@imports("Size")
def _size(x: Value) -> Value:
    return constant(x.size, np.int64)


def _convert(x: Value, dtype: np.dtype, real: np.dtype) -> Value:
    """A plan has one precision, so only a constant, which may decide a shape, takes another."""
    return cast(x, real if dtype.kind == "f" and not isinstance(x, Constant) else dtype)


@imports("Cast")
def _cast(
    x: Value,
    *,
    to: Literal[1, 2, 3, 4, 5, 6, 7, 9, 11, 12, 13],
    saturate: int = 1,
    round_mode: str = "up",
    real: np.dtype,
) -> Value:
    return _convert(x, ELEMENT_TYPES[to], real)


@imports("CastLike")
def _cast_like(
    x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up", real: np.dtype
) -> Value:
    return _convert(x, like.dtype, real)
