"""Values: the nodes of a graph, and what a traced ``forward`` sees in place of arrays."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

if TYPE_CHECKING:
    from cycnn.graph.operator import Op

Shape: TypeAlias = tuple[int, ...]
Operand: TypeAlias = "Value | np.ndarray | float"

#: The functions behind a value's operators and methods, by NumPy's names. `ops` fills it in.
SYNTAX: dict[str, Callable[..., Any]] = {}


def _method(name: str) -> Callable[..., "Value"]:
    return lambda self, *arguments, **options: SYNTAX[name](self, *arguments, **options)


def _reflected(name: str) -> Callable[..., "Value"]:
    return lambda self, other: SYNTAX[name](other, self)


def _variadic(name: str) -> Callable[..., "Value"]:
    return lambda self, *sizes: SYNTAX[name](
        self,
        sizes[0] if len(sizes) == 1 and type(sizes[0]) is not int and np.ndim(sizes[0]) else sizes,
    )


class Value:
    """An array that is not computed yet: an operator applied to other values, or a leaf.

    Equal expressions are one object, so what they share is computed once.
    """

    def __init__(
        self,
        shape: Shape,
        dtype: DTypeLike,
        op: "Op | None" = None,
        inputs: tuple["Value", ...] = (),
    ) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.op, self.inputs = op, inputs
        #: Whether it depends on weights and constants alone.
        self.fixed: bool = all([value.fixed for value in inputs])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> "Value":
        return self.transpose()

    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _method("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _method("divide"), _reflected("divide")
    __pow__, __rpow__ = _method("power"), _reflected("power")
    __matmul__, __rmatmul__ = _method("matmul"), _reflected("matmul")
    __lt__, __gt__ = _method("less"), _reflected("less")
    __neg__, __abs__, __getitem__ = _method("negative"), _method("absolute"), _method("take_slice")
    reshape, transpose = _variadic("reshape"), _variadic("transpose")
    sum, mean, max, flatten = _method("sum"), _method("mean"), _method("max"), _method("flatten")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.__name__ not in SYNTAX:
            self._refuse_numbers()
        return SYNTAX[ufunc.__name__](*inputs)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        self._refuse_numbers()

    def __bool__(self) -> bool:
        self._refuse_numbers()

    def __len__(self) -> int:
        return self.shape[0]

    def _refuse_numbers(self) -> NoReturn:
        raise TypeError(
            "forward() is traced, so its values have shapes but no numbers yet: "
            "use cycnn.ops on them, and branch on shapes only"
        )

    def __repr__(self) -> str:
        return f"<{self.op or type(self).__name__} {self.dtype}{list(self.shape)}>"


class Input(Value):
    """A leaf that each call supplies."""

    def __init__(self, shape: Shape, dtype: DTypeLike) -> None:
        super().__init__(shape, dtype)
        self.fixed = False


class Stored(Value):
    """A leaf that lives in a contiguous array. One that is not `fixed` is read on every call."""

    def __init__(self, storage: np.ndarray, fixed: bool = True) -> None:
        super().__init__(storage.shape, storage.dtype)
        self.storage, self.fixed = storage, fixed


class Constant(Stored):
    """A leaf whose numbers never change."""


_small_constants: WeakValueDictionary[tuple[Any, ...], Constant] = WeakValueDictionary()


def constant(numbers: Any, dtype: DTypeLike | None = None) -> Constant:
    """A leaf that holds a copy of some numbers. Equal small ones are one object."""
    array = np.array(numbers, dtype, order="C")
    if array.size > 4096:
        return Constant(array)
    return _small_constants.setdefault((array.shape, array.dtype, array.tobytes()), Constant(array))


def aligned_empty(shape: Shape, dtype: DTypeLike) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)


def is_aligned(array: np.ndarray) -> bool:
    """Whether `aligned_empty` could have made it."""
    return bool(array.flags.carray and array.ctypes.data % 64 == 0)
