"""Weights: leaves that may change, and that count their changes."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cycnn.errors import ShapeError
from cycnn.graph.tracing import current_trace
from cycnn.graph.value import Stored, aligned_empty, is_aligned


def _in_place(ufunc: np.ufunc) -> Callable[["Parameter", Any], Any]:
    def update(self: "Parameter", other: Any) -> Any:
        if current_trace():
            return NotImplemented  # Python then makes a new value
        self.data = ufunc(self.data, other)
        return self

    return update


def _reading(name: str) -> Callable[..., Any]:
    return lambda self, *args, **options: getattr(np.asarray(self), name)(*args, **options)


class Parameter(Stored):
    """A module's weight. Outside ``forward`` it reads like an array.

    Change it by assignment (``layer.weight = w``, ``layer.bias[:] = 0``, ``layer.weight -= step``).
    Plans keep rearranged copies of weights, so the arrays that it hands out are read-only.

    Parameters
    ----------
    data : array_like
        The first values. They are copied, as float32 unless `dtype` says otherwise.
    buffer : bool
        Whether it is a statistic, which is saved with the weights but has no gradient.
    copy : bool
        If false, it may take the array for its own, and nothing else may then change that.
    """

    #: Replaced at every change of any parameter, so that one comparison shows that none changed.
    epoch: ClassVar[object] = object()
    #: The same for changes that call for a new trace: of a module, a precision, or what is frozen.
    structure: ClassVar[object] = object()

    def __init__(
        self,
        data: ArrayLike,
        buffer: bool = False,
        dtype: DTypeLike = np.float32,
        *,
        copy: bool = True,
    ) -> None:
        if not copy and isinstance(data, np.ndarray) and data.dtype == dtype and is_aligned(data):
            super().__init__(data)
        else:
            super().__init__(aligned_empty(np.shape(data), dtype))
            self.storage[...] = data
        self.buffer, self._frozen, self.version = buffer, False, 0

    @property
    def frozen(self) -> bool:
        """Whether training leaves it as it is."""
        return self._frozen

    @frozen.setter
    def frozen(self, frozen: bool) -> None:
        self._frozen, Parameter.structure = frozen, object()

    @property
    def trainable(self) -> bool:
        return not (self.buffer or self.frozen)

    @property
    def data(self) -> np.ndarray:
        """A read-only view of the numbers."""
        view = self.storage.view()
        view.flags.writeable = False
        return view

    @data.setter
    def data(self, numbers: ArrayLike) -> None:
        if np.shape(numbers) != self.shape:
            raise ShapeError(f"expected weights of shape {self.shape}, got {np.shape(numbers)}")
        self[...] = numbers

    def __setitem__(self, index: Any, numbers: ArrayLike) -> None:
        self.storage[index] = numbers
        mark_changed([self])

    __iadd__, __isub__ = _in_place(np.add), _in_place(np.subtract)
    __imul__, __itruediv__ = _in_place(np.multiply), _in_place(np.divide)
    astype, min, std, tolist = map(_reading, ("astype", "min", "std", "tolist"))

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(index) if current_trace() else self.data[index]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if current_trace():
            self._refuse_numbers()  # they would be baked into the plan
        return self.data.astype(dtype or self.dtype, copy=bool(copy))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if current_trace() or any(out is self for out in options.get("out", ())):
            return super().__array_ufunc__(ufunc, method, *inputs, **options)
        arrays = [x.data if isinstance(x, Parameter) else x for x in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return function(*map(_as_arrays, args), **{k: _as_arrays(v) for k, v in options.items()})

    def convert(self, dtype: DTypeLike) -> None:
        """Change the precision. Graphs that were traced before must not be used again."""
        old, self.dtype = self.storage, np.dtype(dtype)
        self.storage = aligned_empty(self.shape, dtype)
        self[...], Parameter.structure = old, object()

    def copy(self) -> np.ndarray:
        """The numbers, as a new array."""
        return self.storage.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return Parameter, (self.storage, self.buffer, self.dtype), {"_frozen": self._frozen}

    def __repr__(self) -> str:
        return f"Parameter({self.storage!r})"


def _as_arrays(argument: Any) -> Any:
    if type(argument) in (list, tuple):
        return type(argument)(map(_as_arrays, argument))
    return np.asarray(argument) if isinstance(argument, Parameter) else argument


def mark_changed(parameters: Iterable[Parameter]) -> None:
    """Tell plans that these parameters' storage was written."""
    for parameter in parameters:
        parameter.version += 1
    Parameter.epoch = object()
