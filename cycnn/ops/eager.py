"""Operators on plain arrays, which plan a one-node graph and run it at once."""

from collections.abc import Callable, Hashable
from functools import wraps
from inspect import signature
from typing import Any, ParamSpec, TypeVar

import numpy as np

from cycnn.errors import CycnnError, DtypeError
from cycnn.graph import Input, Parameter, Value, current_trace, tracing
from cycnn.graph.operator import REALS
from cycnn.graph.value import SYNTAX
from cycnn.kernels.threads import get_num_threads
from cycnn.plan import Executable, PlanCache, compile_graph

Arguments = ParamSpec("Arguments")
Function = TypeVar("Function", bound=Callable[..., Any])
_ARRAYS = (np.ndarray, Parameter)


def operator(build: Callable[Arguments, Value]) -> Callable[..., Any]:
    """Make a function that builds graph nodes also work outside a trace, on arrays."""
    plans: PlanCache[tuple[Executable, list[np.dtype]]] = PlanCache()
    parameters = signature(build).parameters
    # Arrays are the plan's inputs, except where they stand for settings such as a stride.
    settings = {
        key
        for position, (name, parameter) in enumerate(parameters.items())
        if not any(kind in str(parameter.annotation) for kind in ("Value", "Operand"))
        for key in (position, name)
    }

    def plain(key: int | str, argument: Any) -> Any:
        return argument.tolist() if key in settings and type(argument) is np.ndarray else argument

    @wraps(build)
    def call(*args: Any, **kwargs: Any) -> Any:
        if current_trace():
            return build(*args, **kwargs)
        if settings:
            args = tuple(map(plain, range(len(args)), args))
            kwargs = {name: plain(name, argument) for name, argument in kwargs.items()}
        arrays: list[np.ndarray] = []
        key = (
            get_num_threads(),
            _describe(args, arrays),
            *kwargs,
            _describe(kwargs.values(), arrays),
        )
        if not arrays and args:  # a list or a number stands for the array
            return call(np.asarray(args[0]), *args[1:], **kwargs)
        plan, dtypes = plans.get(key) or plans.add(key, compile_call(arrays, args, kwargs))
        return plan(*map(as_input, arrays, dtypes))[0]

    def compile_call(
        arrays: list[np.ndarray], args: Any, kwargs: Any
    ) -> tuple[Executable, list[np.dtype]]:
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
        return compile_graph(inputs, [result]), [value.dtype for value in inputs]

    return call


def syntax(function: Function) -> Function:
    """Offer an operator as the method or the NumPy function of the same name on traced values."""
    SYNTAX[function.__name__] = function
    return function


def input_dtype(array: np.ndarray, real: np.dtype) -> np.dtype:
    """The type that a plan takes an array in: floats of any width become `real`."""
    if array.dtype.kind not in "fiub":
        raise DtypeError(f"expected an array of numbers, got one of {array.dtype}")
    return real if array.dtype.kind == "f" else array.dtype.newbyteorder("=")


def as_input(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The array as kernels need it, copied only if it is not contiguous, aligned and native."""
    flags = array.flags
    if flags.c_contiguous and flags.aligned and array.dtype == dtype:
        return array
    return np.array(array, dtype, order="C")


def _describe(arguments: Any, arrays: list[np.ndarray]) -> Hashable:
    """What a plan depends on in some arguments. Their arrays are collected on the way."""
    key: list[Hashable] = []
    for argument in arguments:
        if isinstance(argument, _ARRAYS):
            arrays.append(np.asarray(argument))
            key.append((argument.shape, argument.dtype))
        elif isinstance(argument, (tuple, list)):
            key.append(_describe(argument, arrays))
        else:
            key.append(repr(argument) if isinstance(argument, slice) else argument)
    return tuple(key)


def _replace_arrays(argument: Any, inputs: Any) -> Any:
    if isinstance(argument, (tuple, list)):
        return tuple(_replace_arrays(item, inputs) for item in argument)
    return next(inputs) if isinstance(argument, _ARRAYS) else argument
