"""How operators meet ONNX: a registry of importers, and what exporters write to."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from cycnn.graph import Shape, Value

Function = TypeVar("Function", bound=Callable[..., Any])

#: The opset that `Op.to_onnx` writes.
OPSET = 19

#: The element types that NumPy shares with ONNX, by their ONNX numbers.
ELEMENT_TYPES: dict[int, np.dtype] = {
    1: np.dtype(np.float32),
    2: np.dtype(np.uint8),
    3: np.dtype(np.int8),
    4: np.dtype(np.uint16),
    5: np.dtype(np.int16),
    6: np.dtype(np.int32),
    7: np.dtype(np.int64),
    9: np.dtype(np.bool_),
    10: np.dtype(np.float16),
    11: np.dtype(np.float64),
    12: np.dtype(np.uint32),
    13: np.dtype(np.uint64),
}
TYPE_CODES = {dtype.name: code for code, dtype in ELEMENT_TYPES.items()}

#: The function that replays each ONNX operator. Its signature is the whole specification:
#:
#: - positional parameters are the inputs; one annotated `np.ndarray` must be known while tracing;
#: - keyword-only parameters are the attributes, and any other attribute is refused at load, as is
#:   a value that does not fit its annotation;
#: - `opset`, `outputs` and `real`, if present, receive the file's opset, the node's number of
#:   outputs and the type that the model computes in.
IMPORTERS: dict[str, Callable[..., Any]] = {}


def imports(op_type: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        IMPORTERS[op_type] = function
        return function

    return register


class Writer(Protocol):
    def node(
        self, op_type: str, *inputs: Value | np.ndarray | str | None, **attributes: Any
    ) -> str:
        """Add a node, and return the name of its output. A string names an earlier output."""

    def sizes(self, shape: Shape, inferred: bool = False) -> np.ndarray | str:
        """A shape as a tensor that follows the batch. If `inferred`, one size may be -1."""

    def follows_batch(self, size: int) -> bool:
        """Whether a size depends on that of the batch, which stays open."""


def integers(*numbers: int) -> np.ndarray:
    return np.array(numbers, np.int64)
