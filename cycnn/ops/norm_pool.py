"""Batch norm in training, an activation and max pooling, in the order that touches least memory.

A channel's normalisation is monotonic, so the window's winner can be picked before it: the maximum
where the weight is positive, the minimum where it is negative. All else then happens on the pooled
pictures, and the normalised ones never exist.
"""

from cycnn.graph import Op, Shape, Value
from cycnn.ops.activations import CLAMP, LEAKY_RELU
from cycnn.ops.arithmetic import LESS, scalar
from cycnn.ops.norm import Normalise
from cycnn.ops.pool import Pool, PoolGradient, Private


class NormalisePool(Op):
    norm: Normalise
    pool: Pool

    def shape(self, x: Value, weight: Value, bias: Value) -> Shape:
        return self.pool.shape(x)

    def winners(self, x: Value, weight: Value) -> Value:
        return self.pool(x, (LESS(0, weight) - LESS(weight, 0)).reshape(-1))

    def expand(self, node: Value) -> Value:
        x, weight, bias = node.inputs
        return self.norm.apply(self.winners(x, weight), x, weight, bias)

    def gradient(self, node: Value, dy: Value) -> list[Value]:
        x, weight, bias = node.inputs
        winners = self.winners(x, weight)
        scale, slope, offset, *rest = self.norm.coefficients(winners, dy, x, weight, bias)
        vectors = (v.reshape(-1) for v in (winners.inputs[1], scale, slope, offset))
        return [PoolGradient(self.pool, x.shape)(dy, x, winners, *vectors), *rest]


def pool_before_normalising(node: Value, private: Private) -> Value | None:
    assert isinstance(node.op, Pool)
    y = outer = node.inputs[0]
    rising = y.op == CLAMP or (y.op == LEAKY_RELU and (scalar(y.inputs[1]) or 0) > 0)
    if rising and private(y):
        y = y.inputs[0]
    if not (node.op.maximum and isinstance(y.op, Normalise) and y.op.axes == (0, 2, 3)):
        return None
    if not private(y) or y.inputs[1].size != y.shape[1]:
        return None
    pooled = NormalisePool(y.op, node.op)(*y.inputs)
    return pooled if y is outer or outer.op is None else outer.op(pooled, *outer.inputs[1:])
