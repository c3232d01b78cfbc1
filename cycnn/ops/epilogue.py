"""What convolutions and matrix products absorb: scaling, bias, a residual, an activation, pooling."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

from cycnn.graph import Op, Value
from cycnn.ops.arithmetic import ADD, MULTIPLY, SUBTRACT, Pointwise, scalar
from cycnn.ops.layout import broadcast_to
from cycnn.ops.pool import Pool
from cycnn.plan import Builder, View
from cycnn.plan.views import Order


class Epilogue(NamedTuple):
    """The work after the sums, in this order."""

    bias: bool = False
    addend: bool = False
    activation: tuple[str, float, float] = ("NOTHING", 0.0, 0.0)
    pooling: str = "NO_POOL"

    @property
    def pools(self) -> bool:
        return self.pooling != "NO_POOL"

    @property
    def open(self) -> bool:
        """Whether the result is still a plain sum, to which more may be added."""
        return self.activation[0] == "NOTHING" and not self.pools


@dataclass(frozen=True)
class Dense(Op):
    """An operator of an input and weights, then a bias and an addend if its epilogue has them."""

    epilogue: Epilogue = field(default=Epilogue(), kw_only=True)
    channel_axis: ClassVar[int]

    def scale_weights(self, weights: Value, scale: Value) -> Value:
        """Weights that multiply each output channel by an element of `scale`."""
        raise NotImplementedError

    def extras(self, node: Value) -> tuple[Value | None, Value | None]:
        """The bias and the addend."""
        return (
            node.inputs[2] if self.epilogue.bias else None,
            node.inputs[-1] if self.epilogue.addend else None,
        )

    def absorb(self, node: Value, consumer: Value) -> Value | None:
        x, weights = node.inputs[:2]
        bias, addend = self.extras(node)
        epilogue, op = self.epilogue, consumer.op
        first, other = consumer.inputs[0] is node, consumer.inputs[consumer.inputs[0] is node :][:1]
        if isinstance(op, Pool):
            if not op.halves or epilogue.pools or epilogue.addend or self.channel_axis != 1:
                return None
            epilogue = epilogue._replace(pooling="MAX_POOL" if op.maximum else "AVERAGE_POOL")
        elif not (isinstance(op, Pointwise) and epilogue.open and consumer.shape == node.shape):
            return None
        elif (vector := self._per_channel(node, *other)) is not None and (
            op == ADD or (op == SUBTRACT and first)
        ):
            vector = vector if op == ADD else -vector
            bias = vector if bias is None else bias + vector
        elif (
            vector is not None
            and op == MULTIPLY
            and addend is None
            and vector.fixed
            and weights.fixed
        ):
            weights = self.scale_weights(weights, vector)
            bias = None if bias is None else bias * vector
        elif op == ADD and addend is None and other[0].shape == node.shape:
            addend = other[0]
        elif first and None not in (numbers := [scalar(value) for value in consumer.inputs[1:]]):
            a, b = [*numbers, 0.0, 0.0][:2]
            epilogue = epilogue._replace(activation=(op.opcode, a or 0.0, b or 0.0))
        else:
            return None
        epilogue = epilogue._replace(bias=bias is not None, addend=addend is not None)
        extras = [value for value in (bias, addend) if value is not None]
        return replace(self, epilogue=epilogue)(x, weights, *extras)

    def _per_channel(self, node: Value, value: Value | None = None) -> Value | None:
        """A value that varies only with the channel, as a vector."""
        channels = node.shape[self.channel_axis]
        if value is None:
            return None
        padded = (1,) * (node.ndim - value.ndim) + value.shape
        if value.size != padded[self.channel_axis]:
            return None
        return broadcast_to(value.reshape(value.size), (channels,))

    def lower_epilogue(
        self, node: Value, builder: Builder, order: Order, dense: bool = False
    ) -> tuple[View, View | None, View | None, tuple[int, float, float]]:
        """The output, the bias, the addend and the activation, as kernels take them."""
        bias, addend = self.extras(node)
        out = builder.allocate(node, order, dense or addend is not None)
        opcode, first, second = self.epilogue.activation
        return (
            out,
            None if bias is None else builder.read(bias, (0,)),
            None if addend is None else builder.read(addend, order, dense=True),
            (builder.kernels.Opcode[opcode], first, second),
        )
