"""Operators on plain arrays, which plan a one-node graph and run it at once."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, wraps
from inspect import signature
from numbers import Number
from types import EllipsisType, NoneType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from cycnn.errors import CycnnError, DtypeError
from cycnn.graph import Input, Value, current_trace, tracing
from cycnn.graph.operator import REALS
from cycnn.graph.value import SYNTAX
from cycnn.kernels.calls import describe
from cycnn.kernels.threads import get_num_threads
from cycnn.plan import Executable, PlanCache, compile_graph

Arguments = ParamSpec("Arguments")
Function = TypeVar("Function", bound=Callable[..., Any])
#: Anything else, but for tuples and lists, is taken for an array.
_SETTINGS = (float, Number, np.generic, str, slice, range, EllipsisType, NoneType, type, np.dtype)


def operator(build: Callable[Arguments, Value]) -> Callable[..., Any]:
    """Make a function that builds graph nodes also work outside a trace, on arrays."""
    plans: PlanCache[Executable] = PlanCache()

    @wraps(build)
    def call(*args: Any, **kwargs: Any) -> Any:
        if current_trace():
            return build(*args, **kwargs)
        arrays: list[np.ndarray] = []
        key: Hashable = get_num_threads(), describe(args, arrays, _describe_other)
        if kwargs:
            key = key, describe(kwargs.values(), arrays, _describe_other), *kwargs
        if (found := plans.get(key)) is None:
            if (plain := _with_plain_settings(build, args, kwargs)) is not None:
                return call(*plain[0], **plain[1])
            if not arrays and args:  # a list or a number stands for the array
                return call(np.asarray(args[0]), *args[1:], **kwargs)
            found = plans.add(key, compile_call(arrays, args, kwargs))
        return found.run(arrays)[0]

    def compile_call(arrays: list[np.ndarray], args: Any, kwargs: Any) -> Executable:
        real = REALS[any(a.dtype.kind == "f" and a.dtype.itemsize > 4 for a in arrays)]
        inputs = [Input(array.shape, input_dtype(array, real)) for array in arrays]
        if not arrays:
            raise DtypeError(f"{build.__name__}: expected a NumPy array, got {kwargs!r:.60}")
        args, values = _replace_arrays([args, list(kwargs.values())], iter(inputs))
        try:
            with tracing():
                result = build(*args, **dict(zip(kwargs, values, strict=True)))
        except CycnnError as error:
            raise type(error)(f"{build.__name__}: {error}") from None
        return compile_graph(inputs, [result])

    return call


@cache
def _settings_of(build: Callable[..., Value]) -> set[int | str]:
    return {
        key
        for position, (name, parameter) in enumerate(signature(build).parameters.items())
        if not any(kind in str(parameter.annotation) for kind in ("Value", "Operand"))
        for key in (position, name)
    }


def _with_plain_settings(
    build: Callable[..., Value], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]] | None:
    """Arrays are a plan's inputs, so those given for settings such as a stride become lists."""
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    wrong = [key for key in _settings_of(build) if _is_array(given.get(key))]
    given.update((key, np.asarray(given[key]).tolist()) for key in wrong)
    return ([given.pop(place) for place in range(len(args))], given) if wrong else None


def syntax(function: Function) -> Function:
    """Offer an operator as the method or the NumPy function of the same name on traced values."""
    SYNTAX[function.__name__] = function
    return function


def input_dtype(array: np.ndarray, real: np.dtype) -> np.dtype:
    """The type that a plan takes an array in: floats of any width become `real`."""
    if array.dtype.kind not in "fiub":
        raise DtypeError(f"expected an array of numbers, got one of {array.dtype}")
    return real if array.dtype.kind == "f" else array.dtype.newbyteorder("=")


def _is_array(argument: Any) -> bool:
    return not isinstance(argument, (tuple, list, _SETTINGS))


def _describe_other(argument: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(argument, (tuple, list)):
        return describe(argument, arrays, _describe_other)
    if not _is_array(argument):
        return type(argument), repr(argument)
    arrays.append(array := np.asarray(argument))
    return np.ndarray, array.shape, array.dtype  # unlike a list of one array


def _replace_arrays(argument: Any, inputs: Any) -> Any:
    if isinstance(argument, (tuple, list)):
        return tuple(_replace_arrays(item, inputs) for item in argument)
    return next(inputs) if _is_array(argument) else argument
