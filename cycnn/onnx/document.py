"""What an ONNX file says, as plain Python data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

FORMAT_KEY = "cycnn.format"
FORMAT_VERSION = 1
MAX_BYTES = 2**31 - 1  # protobuf's own limit on a message
MAX_NODES = 100_000
BFLOAT16 = 16  # NumPy lacks it, so it is read as float32


@dataclass(frozen=True)
class Unsupported:
    """Stands in for an attribute that cycnn cannot hold, so that one error can list them all."""

    kind: str


@dataclass
class Node:
    """One operator call.

    An operator of a foreign domain has the type "domain.Op", and "" names an omitted input or
    output. An attribute is an int, a float, a str, a tuple of those, an array or `Unsupported`.
    """

    op_type: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


@dataclass
class Port:
    """A graph input or output. An open dimension is a name or None; an unknown rank is None."""

    name: str
    dtype: np.dtype
    shape: tuple[int | str | None, ...] | None


@dataclass
class Document:
    """A whole model. The nodes are in topological order, and no input is an initializer."""

    opset: int
    nodes: list[Node]
    initializers: dict[str, np.ndarray]
    inputs: list[Port]
    outputs: list[Port]
    metadata: dict[str, str]
