"""Dropout, and the random numbers under it."""

import numpy as np

from cycnn.errors import ModelError
from cycnn.graph import Op, Shape, Value, current_trace
from cycnn.graph.operator import lift
from cycnn.ops.arithmetic import IF_POSITIVE
from cycnn.ops.exchange import Writer, imports
from cycnn.plan import CHANNELS_LAST, Builder, View


class Uniform(Op):
    """Numbers in [0, 1) from the call's seed. Each `stream` is independent of the others."""

    to: Shape
    real: np.dtype
    stream: int

    def shape(self, seed: Value) -> Shape:
        return self.to

    def dtype(self, *inputs: Value) -> np.dtype:
        return self.real

    def lower(self, node: Value, builder: Builder) -> View:
        order = CHANNELS_LAST if node.ndim == 4 else tuple(range(node.ndim))
        out = builder.allocate(node, order, dense=True)
        flat, tasks = out.transpose(order).as_shape(node.size), builder.tasks(node.size, node.size)
        builder.step("Uniform", builder.read(node.inputs[0]), flat, self.stream, tasks)
        return out


class IdleDropout(Op):
    """Dropout outside training. It does nothing, but a saved model keeps it."""

    p: float

    def expand(self, node: Value) -> Value:
        return node.inputs[0]

    def to_onnx(self, node: Value, writer: Writer) -> str:
        return writer.node("Dropout", *lift(*node.inputs, self.p))


def dropout(x: Value, p: float = 0.5) -> Value:
    """In a training call, zero each element with probability `p` and scale up the rest."""
    if not 0 <= p <= 1:
        raise ValueError(f"the dropout probability must be from 0 to 1, not {p}")
    trace = current_trace()
    if trace is None or p == 0:
        return x
    if not trace.training:
        return IdleDropout(float(p))(x)
    trace.draws += 1
    noise = Uniform(x.shape, x.dtype, trace.draws)(trace.seed)
    return IF_POSITIVE(p - noise, 0, x * (1 / (1 - p) if p < 1 else 0))


@imports("Dropout")
def _dropout(
    x: Value,
    given: np.ndarray | None = None,
    training_mode: np.ndarray | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> Value:
    p = ratio if given is None else given.item()
    if training_mode is not None and training_mode.item() and p:
        raise ModelError("training_mode is unsupported: dropout acts only in a training call")
    return dropout(x, p)
