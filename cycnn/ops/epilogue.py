"""What convolutions and products absorb: scaling, bias, a residual, an activation, pooling."""

from collections.abc import Callable
from dataclasses import field, replace
from typing import Any, ClassVar, NamedTuple

from cycnn.graph import Op, Value
from cycnn.ops.arithmetic import ADD, IF_POSITIVE, MULTIPLY, SUBTRACT, Pointwise, scalar
from cycnn.ops.layout import broadcast_to
from cycnn.ops.pool import Pool
from cycnn.plan import Builder, View
from cycnn.plan.views import Order

_NO_ACTIVATION = ("NOTHING", 0.0, 0.0)


class Epilogue(NamedTuple):
    """The work after the sums, in this order. The gate zeroes them where it is not positive."""

    bias: bool = False
    addend: bool = False
    activation: tuple[str, float, float] = _NO_ACTIVATION
    gate: bool = False
    pooling: str = "NO_POOL"

    @property
    def pools(self) -> bool:
        return self.pooling != "NO_POOL"


class Dense(Op):
    """An operator of an input and weights, then of the bias, addend and gate that it has."""

    epilogue: Epilogue = field(default=Epilogue(), kw_only=True)
    channel_axis: ClassVar[int]

    def scale_weights(self, weights: Value, scale: Value) -> Value:
        """Weights that multiply each output channel by an element of `scale`."""
        raise NotImplementedError

    def extras(self, node: Value) -> list[Value | None]:
        given = iter(node.inputs[2:])
        present = self.epilogue.bias, self.epilogue.addend, self.epilogue.gate
        return [next(given) if there else None for there in present]

    def absorb(self, node: Value, consumer: Value) -> Value | None:
        x, weights = node.inputs[:2]
        bias, addend, gate = self.extras(node)
        epilogue, op = self.epilogue, consumer.op
        if epilogue.pools or gate is not None:
            return None
        place = consumer.inputs.index(node)
        others = [value for value in consumer.inputs if value is not node]
        numbers = [scalar(value) for value in others]
        affine = others and op in (ADD, SUBTRACT, MULTIPLY)
        vector = self._per_channel(node, others[0]) if affine else None
        if isinstance(op, Pool) and op.halves and addend is None and self.channel_axis == 1:
            if others:
                return None
            epilogue = epilogue._replace(pooling="MAX_POOL" if op.maximum else "AVERAGE_POOL")
        elif not isinstance(op, Pointwise) or consumer.shape != node.shape:
            return None
        elif op == IF_POSITIVE and place == 1 and others[0].shape == node.shape and numbers[1] == 0:
            gate = others[0]
        elif epilogue.activation != _NO_ACTIVATION:
            return None
        elif vector is not None and (op == ADD or (op == SUBTRACT and place == 0)):
            vector = vector if op == ADD else -vector
            bias = vector if bias is None else bias + vector
        elif vector is not None and op == MULTIPLY and vector.fixed and weights.fixed:
            if addend is not None:
                return None
            weights = self.scale_weights(weights, vector)
            bias = None if bias is None else bias * vector
        elif op == ADD and addend is None and others[0].shape == node.shape:
            addend = others[0]
        elif place == 0 and None not in numbers:
            first, second, *_ = (number or 0.0 for number in (*numbers, 0, 0))
            epilogue = epilogue._replace(activation=(op.opcode, first, second))
        else:
            return None
        present = {"bias": bias, "addend": addend, "gate": gate}
        extras = {name: value for name, value in present.items() if value is not None}
        flags: dict[str, Any] = dict.fromkeys(extras, True)
        return replace(self, epilogue=epilogue._replace(**flags))(x, weights, *extras.values())

    def _per_channel(self, node: Value, value: Value) -> Value | None:
        """A value that varies only with the channel, as a vector."""
        channels = node.shape[self.channel_axis]
        padded = (1,) * (node.ndim - value.ndim) + value.shape
        if value.size not in (1, channels) or value.size != padded[self.channel_axis]:
            return None
        return broadcast_to(value.reshape(value.size), (channels,))

    def lower_epilogue(
        self,
        node: Value,
        builder: Builder,
        order: Order,
        arrange: Callable[[View], View],
        dense: bool = False,
    ) -> tuple[View, View, tuple[Any, ...]]:
        """The output; that as `arrange` gives it to the kernel; and the kernel's epilogue."""
        bias, *images = self.extras(node)
        out = builder.allocate(node, order, dense or any(image is not None for image in images))
        views = [out, *(None if x is None else builder.read(x, order, True) for x in images)]
        y, addend, gate = (view and arrange(view) for view in views)
        assert y is not None
        opcode, *numbers = self.epilogue.activation
        codes = (
            builder.kernels.Opcode[opcode],
            *numbers,
            builder.kernels.Pooling[self.epilogue.pooling],
        )
        return out, y, (None if bias is None else builder.read(bias, (0,)), addend, gate, *codes)


def is_rectified(x: Value) -> bool:
    """Whether it is a product's output, straight from a ReLU."""
    epilogue = x.op.epilogue if isinstance(x.op, Dense) else Epilogue()
    return epilogue.activation[:2] == ("CLAMP", 0) and not epilogue.pools
