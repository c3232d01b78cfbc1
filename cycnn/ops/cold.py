"""Work that NumPy does: rare operators, integers and booleans, and constants while tracing."""

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from cycnn.errors import DtypeError, ModelError, ShapeError
from cycnn.graph import Constant, Op, Shape, Value, constant, topological
from cycnn.ops.exchange import Writer
from cycnn.ops.layout import along, as_slice
from cycnn.plan import Builder, View

_FOLD_LIMIT = 4096  # elements; plans compute larger constants ahead
_INDEX_FOLD_LIMIT = 2**24


class Cold(Op):
    """An ONNX operator as a NumPy function, which runs between a plan's native stretches."""

    op_type: str
    function: Callable[..., Any] = field(compare=False)
    to: Shape
    result: np.dtype
    attributes: tuple[tuple[str, Any], ...] = ()
    #: Takes the output's gradient, the output and the inputs. Without it, the function is flat.
    derivative: Callable[..., Sequence[Value | None]] | None = field(default=None, compare=False)
    #: Those that it mixes elements along.
    axes: tuple[int, ...] = ()
    native = False

    def shape(self, *inputs: Value) -> Shape:
        return self.to

    def dtype(self, *inputs: Value) -> np.dtype:
        return self.result

    def gradient(self, node: Value, dy: Value) -> Sequence[Value | None]:
        if self.derivative is None:
            return [None] * len(node.inputs)
        return self.derivative(dy, node, *node.inputs)

    def compute(self, *arrays: np.ndarray) -> np.ndarray:
        try:
            return np.asarray(self.function(*arrays)).astype(self.result, copy=False)
        except (ValueError, IndexError) as error:
            raise ModelError(f"{self.op_type}: {error}") from None

    def lower(self, node: Value, builder: Builder) -> View:
        def numpy(out: np.ndarray, *arrays: np.ndarray) -> None:
            out[...] = self.compute(*arrays)

        out = builder.allocate(node, tuple(range(node.ndim)))
        builder.step(numpy, out, *map(builder.read, node.inputs))
        return out

    def to_onnx(self, node: Value, writer: Writer) -> str:
        return writer.node(self.op_type, *node.inputs, **dict(self.attributes))

    def __repr__(self) -> str:
        return self.op_type.lower()


def folded(value: Value, limit: int = _FOLD_LIMIT) -> Value:
    """The value as a constant, if it is small and NumPy can compute it from constants now."""
    arrays: dict[Value, np.ndarray] = {}
    for node in topological([value]):
        compute = getattr(node.op, "compute", None)
        if isinstance(node, Constant):
            arrays[node] = node.storage
        elif compute is None or node.size > limit:
            return value
        else:
            with np.errstate(all="ignore"):
                arrays[node] = compute(*(arrays[x] for x in node.inputs))
    return constant(arrays[value]) if value.op else value


def take(x: Value, indices: Value, axis: int) -> Value:
    """`numpy.take`. Constant indices in even steps make a view."""
    if indices.dtype.kind != "i":
        raise DtypeError(f"indices must be signed integers, not {indices.dtype}")
    size, shape = x.shape[axis], (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    indices = folded(indices, _INDEX_FOLD_LIMIT)
    if isinstance(indices, Constant) and indices.size:
        flat = indices.storage.ravel().astype(np.int64)
        if flat.min() < -size or flat.max() >= size:
            raise ShapeError(f"an index is outside axis {axis} of shape {x.shape}")
        flat %= size
        step = int(flat[1] - flat[0]) if flat.size > 1 else 1
        if step and (np.diff(flat) == step).all():
            return x[along(axis, as_slice(range(flat[0], flat[-1] + step, step)))].reshape(shape)

    def scatter(dy: np.ndarray, indices: np.ndarray) -> np.ndarray:
        dx = np.zeros(whole, dy.dtype)
        index: Any = (*[slice(None)] * axis, indices)
        np.add.at(dx, index, dy)
        return dx

    def derivative(dy: Value, y: Value, x: Value, indices: Value) -> list[Value | None]:
        return [Cold("ScatterAdd", scatter, whole, dy.dtype, axes=(axis,))(dy, indices), None]

    def gather(x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return np.take(x, indices, axis)

    whole = x.shape
    return Cold("Gather", gather, shape, x.dtype, (("axis", axis),), derivative, (axis,))(
        x, indices
    )
