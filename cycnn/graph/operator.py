"""The contract that every operator keeps."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np

from cycnn.errors import DtypeError
from cycnn.graph.record import Record
from cycnn.graph.value import Operand, Shape, Value, constant

REALS = (np.dtype(np.float32), np.dtype(np.float64))

_nodes: WeakValueDictionary[tuple[Any, ...], Value] = WeakValueDictionary()


class Op(Record):
    """An operator with its attributes. Calling it on values makes a value.

    An operator gives its `shape`, and either an `expand` into simpler operators or a `lower` into
    kernel steps. Without a `gradient` it is differentiated through its expansion, and without a
    `to_onnx` it is saved as that. The other methods are optimisations.
    """

    #: Whether it is one instruction of a pointwise program, which `plan` joins with its neighbours.
    elementwise: ClassVar[bool] = False
    #: Whether its steps are kernels, which come in one precision for a whole plan.
    native: ClassVar[bool] = True

    def __call__(self, *operands: Operand) -> Value:
        inputs = lift(*operands)
        # A node keeps its inputs alive, so their ids stay theirs. A parameter's type may change.
        key = (self, *[(id(value), value.dtype) for value in inputs])
        node = _nodes.get(key)
        if node is None:
            dtype = self.dtype(*inputs)
            node = _nodes[key] = Value(self.shape(*inputs), dtype, self, inputs)
        return node

    def shape(self, *inputs: Any) -> Shape:
        """The output's shape. Raises `ShapeError` if the inputs do not fit."""
        shape: Shape = inputs[0].shape
        return shape

    def dtype(self, *inputs: Value) -> np.dtype:
        """The output's type. Raises `DtypeError` if the inputs do not fit."""
        found = {value.dtype for value in inputs}
        if len(found) == 1 and inputs[0].dtype in REALS:
            return inputs[0].dtype
        expected = next((value.dtype for value in inputs[::-1] if value.dtype in REALS), REALS[0])
        got = next(value.dtype for value in inputs if value.dtype != expected)
        advice = ": scale 8-bit pictures first, as in x.astype(np.float32) / 255"
        raise DtypeError(f"expected {expected}, got {got}{advice if got == np.uint8 else ''}")

    def expand(self, node: Value) -> Value | None:
        """The same value in simpler operators."""
        return None

    def gradient(self, node: Value, dy: Value) -> Sequence[Value | None] | None:
        """The gradient of each input, as more graph. What nobody asks for is never computed."""
        return None

    def simplify(self, node: Value, private: Callable[[Value], bool]) -> Value | None:
        """A cheaper form. `private` says whether nothing else needs an intermediate value."""
        return None

    def absorb(self, node: Value, consumer: Value) -> Value | None:
        """One node that also does the work of this one's only consumer."""
        return None

    def join(self, nodes: Sequence[Value]) -> Mapping[Value, Value]:
        """Cheaper forms of some of these nodes, which have this class and one first input."""
        return {}

    def specialise(self, node: Value) -> Value | None:
        """The value through the algorithm that suits its shapes, with its weights packed."""
        return None

    def as_result(self, node: Value, private: Callable[[Value], bool]) -> Value | None:
        """A cheaper form for a value that only goes to the caller, who gets it in row order."""
        return None

    def parts(self, node: Value) -> Sequence[tuple[Value, tuple[slice, ...]]]:
        """The inputs that are only copied into the output, and so may be computed in place."""
        return ()

    def source_view(self, node: Value, view: Any) -> Any:
        """If it only renames its input's elements: the `plan.View` of that, given its own."""
        return None

    def lower(self, node: Value, builder: Any) -> Any:
        """Add steps to a `plan.Builder`, and return the view that holds the result."""
        raise NotImplementedError(f"{self} has neither an expansion nor kernels")

    def to_onnx(self, node: Value, writer: Any) -> str | None:
        """Add nodes to an `ops.exchange.Writer`, and return the name of the result."""
        return None

    def multiply_adds(self, node: Value) -> int:
        """The multiply-adds of the textbook algorithm, for dense operators."""
        return 0


def lift(*operands: Operand) -> tuple[Value, ...]:
    """Make constants of numbers and arrays, in the precision of the values beside them."""
    if all([isinstance(x, Value) for x in operands]):
        return operands  # type: ignore[return-value]
    real = next((x.dtype for x in operands if isinstance(x, Value) and x.dtype in REALS), None)
    return tuple(x if isinstance(x, Value) else _constant(x, real) for x in operands)


def _constant(numbers: Any, real: np.dtype | None) -> Value:
    if real is None and np.asarray(numbers).dtype.kind == "f":
        real = REALS[getattr(numbers, "dtype", None) == np.float64]
    return constant(numbers, real)
