"""Batch, group, instance and layer normalisation, as pointwise programs with sums at their ends."""

import math
from typing import Literal

from cycnn.errors import ShapeError
from cycnn.graph import Input, Op, Operand, Parameter, Shape, Value, current_trace
from cycnn.graph.operator import lift
from cycnn.ops.arithmetic import MAXIMUM, SQRT
from cycnn.ops.conv.forward import check_channels
from cycnn.ops.eager import operator
from cycnn.ops.exchange import Writer, imports
from cycnn.ops.layout import broadcast_shapes, broadcast_to, unbroadcast
from cycnn.plan import Builder, View

_CACHED_GROUP = 2**19  # numbers


def moments(x: Value, axes: tuple[int, ...]) -> tuple[Value, Value]:
    """The mean and the biased variance, in one pass.

    Measuring from the mean of a small sample keeps a large mean from cancelling the variance away.
    """
    samples = round(64 ** (1 / len(axes)))
    steps = [-(-size // samples) if axis in axes else 1 for axis, size in enumerate(x.shape)]
    origin = x[tuple(slice(step // 2, None, step or 1) for step in steps)].mean(axes, True)
    offset = x - origin
    drift = offset.mean(axes, True)
    return origin + drift, MAXIMUM((offset * offset).mean(axes, True) - drift * drift, 0)


def _affine(
    x: Value, weight: Value, bias: Value, mean: Value, variance: Value, eps: float
) -> Value:
    scale = weight / SQRT(variance + eps)
    return x * scale + (bias - mean * scale)


class Normalise(Op):
    """Standardises over some axes, then applies a weight and a bias that broadcast."""

    axes: tuple[int, ...]
    eps: float

    def shape(self, x: Value, weight: Value, bias: Value) -> Shape:
        if broadcast_shapes(x.shape, weight.shape, bias.shape) != x.shape:
            raise ShapeError(f"weights of shape {weight.shape} do not fit an input of {x.shape}")
        return x.shape

    def expand(self, node: Value) -> Value:
        x, *vectors = node.inputs
        if self.axes == (x.ndim - 1,) and all(vector.ndim <= 1 for vector in vectors):
            return LayerNorm(self.eps)(x, *(broadcast_to(v, x.shape[-1:]) for v in vectors))
        return self.apply(x, *node.inputs)

    def apply(self, part: Value, x: Value, weight: Value, bias: Value) -> Value:
        """Normalise some or all of the elements of `x`."""
        return _affine(part, weight, bias, *moments(x, self.axes), self.eps)

    def gradient(self, node: Value, dy: Value) -> list[Value]:
        x = node.inputs[0]
        scale, slope, offset, *rest = self.coefficients(x, dy, *node.inputs)
        return [dy * scale + (x * slope + offset), *rest]

    def coefficients(
        self, part: Value, dy: Value, x: Value, weight: Value, bias: Value
    ) -> list[Value]:
        """The a, b and c of dx = a dy + b x + c, then the gradients of the weight and the bias.

        They take one pass over `dy`, which is the gradient of `apply` to that `part`.
        """
        mean, variance = moments(x, self.axes)
        spread = SQRT(variance + self.eps)
        small = broadcast_shapes(mean.shape, weight.shape, bias.shape)
        plain, tilted = unbroadcast(dy, small), unbroadcast((part - mean) * dy, small) / spread
        scale, share = weight / spread, -1 / math.prod(x.shape[axis] for axis in self.axes)
        slope = (scale * tilted).sum(self.axes, True) * share / spread
        offset = (scale * plain).sum(self.axes, True) * share - slope * mean
        return [
            scale,
            slope,
            offset,
            unbroadcast(tilted, weight.shape),
            unbroadcast(plain, bias.shape),
        ]

    def to_onnx(self, node: Value, writer: Writer) -> str:
        x, weight, bias = node.inputs
        if self.axes != tuple(range(self.axes[0], x.ndim)):  # `moments` would fix the batch size
            centred = x - x.mean(self.axes, True)
            spread = SQRT((centred * centred).mean(self.axes, True) + self.eps)
            return writer.node("Add", centred / spread * weight, bias)
        one = broadcast_to(lift(x, 1)[1], x.shape[self.axes[0] :])
        y = writer.node("LayerNormalization", x, one, axis=self.axes[0], epsilon=self.eps)
        return writer.node("Add", writer.node("Mul", y, weight), bias)


class LayerNorm(Op):
    """`Normalise` along the last axis, whose rows are too short to repay a pass for each sum."""

    eps: float

    def lower(self, node: Value, builder: Builder) -> View:
        order, rows = tuple(range(node.ndim)), (math.prod(node.shape[:-1]), node.shape[-1])
        x = builder.read(node.inputs[0], order, dense=True).as_shape(*rows)
        vectors = [builder.read(vector, (0,)) for vector in node.inputs[1:]]
        out, tasks = builder.allocate(node, order, dense=True), builder.tasks(node.size, rows[0])
        builder.step("LayerNorm", x, *vectors, out.as_shape(*rows), self.eps, tasks)
        return out


class GroupNorm(Normalise):
    """`Normalise` of [sample, group, plane, position] that lie in this order, a group at a time."""

    def expand(self, node: Value) -> None:  # type: ignore[override]
        return None

    def lower(self, node: Value, builder: Builder) -> View:
        order, (samples, groups, *group) = tuple(range(node.ndim)), node.shape
        x, *vectors = (builder.read(v, order[: v.ndim], dense=True) for v in node.inputs)
        out, tasks = builder.allocate(node, order, True), builder.tasks(node.size, samples * groups)
        shape = samples * groups, *group
        vectors = [vector.as_shape(vector.size) for vector in vectors]
        builder.step(
            "GroupNorm", x.as_shape(*shape), *vectors, out.as_shape(*shape), self.eps, tasks
        )
        return out


class BatchNorm(Op):
    """With stored statistics. A convolution before it absorbs the expansion into its weights."""

    eps: float
    momentum: float  # unused here, but a saved model keeps it

    def expand(self, node: Value) -> Value:
        x, *vectors = node.inputs
        weight, bias, mean, variance = (_by_channel(vector, x) for vector in vectors)
        return _affine(x, weight, bias, mean, variance, self.eps)

    def to_onnx(self, node: Value, writer: Writer) -> str:
        return writer.node(
            "BatchNormalization", *node.inputs, epsilon=self.eps, momentum=1 - self.momentum
        )


def _by_channel(vector: Value, x: Value) -> Value:
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def _channel_vectors(x: Value, *vectors: tuple["Operand | None", float]) -> list[Value]:
    """One number for each channel of `x`, from each vector or else its default."""
    if x.ndim < 2:
        raise ShapeError(f"expected shape (batch, channels, ...), got {x.shape}")
    found = []
    for given, default in vectors:
        _, vector = lift(x, default if given is None else given)
        if given is not None:
            if vector.ndim != 1:
                raise ShapeError(f"expected one number for each channel, got shape {vector.shape}")
            check_channels(x, vector.size)
        found.append(broadcast_to(vector, x.shape[1:2]))
    return found


@operator
def batch_norm(
    x: Value,
    running_mean: "Operand | None",
    running_var: "Operand | None",
    weight: "Operand | None" = None,
    bias: "Operand | None" = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    """Normalise each channel by stored statistics or, in `training` or without any, the batch's.

    In a module's training call, statistics that are parameters move toward the batch's.
    """
    vectors = _channel_vectors(x, (weight, 1), (bias, 0), (running_mean, 0), (running_var, 1))
    if not training and running_mean is not None:
        return BatchNorm(float(eps), float(momentum))(x, *vectors)
    axes, count = (0, *range(2, x.ndim)), x.size // x.shape[1]
    if count < 2:
        raise ShapeError(
            f"batch statistics need more than one value a channel, got shape {x.shape}"
        )
    trace = current_trace()
    if trace and isinstance(running_mean, Parameter) and isinstance(running_var, Parameter):
        mean, variance = moments(x, axes)
        for stored, seen in ((running_mean, mean), (running_var, variance * (count / (count - 1)))):
            old = _by_channel(trace.updates.get(stored, stored), x)
            trace.updates[stored] = (old + (seen - old) * momentum).reshape(-1)
    return Normalise(axes, float(eps))(x, *(_by_channel(vector, x) for vector in vectors[:2]))


@operator
def group_norm(
    x: Value,
    num_groups: int,
    weight: "Operand | None" = None,
    bias: "Operand | None" = None,
    eps: float = 1e-5,
) -> Value:
    """Normalise each group of channels of each sample."""
    vectors = _channel_vectors(x, (weight, 1), (bias, 0))
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ShapeError(f"the channels of shape {x.shape} do not divide into {num_groups} groups")
    split = (num_groups, x.shape[1] // num_groups)
    grouped = x.reshape(x.shape[0], *split, math.prod(x.shape[2:]))
    # In training, the gradient shares the sums of the separate passes.
    trace = current_trace()
    alone = isinstance(x, Input) and not (trace and trace.training)
    kind = GroupNorm if alone and 0 < math.prod(grouped.shape[2:]) <= _CACHED_GROUP else Normalise
    op = kind((2, 3), float(eps))
    return op(grouped, *(v.reshape(*split, 1) for v in vectors)).reshape(x.shape)


@operator
def instance_norm(
    x: Value, weight: "Operand | None" = None, bias: "Operand | None" = None, eps: float = 1e-5
) -> Value:
    """Normalise each channel of each sample."""
    vectors = _channel_vectors(x, (weight, 1), (bias, 0))
    if x.ndim < 3:
        raise ShapeError(
            f"expected shape (batch, channels, ...) with a spatial axis, got {x.shape}"
        )
    return Normalise(tuple(range(2, x.ndim)), float(eps))(x, *(_by_channel(v, x) for v in vectors))


@imports("BatchNormalization")
def _batch_normalization(
    x: Value,
    weight: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Literal[0, 1] = 0,
) -> Value:
    if training_mode:  # how PyTorch exports weight standardisation
        return batch_norm(x, None, None, weight, bias, eps=epsilon)
    trace = current_trace()
    learning = bool(trace and trace.training) and isinstance(mean, Parameter) and not mean.frozen
    return batch_norm(x, mean, variance, weight, bias, learning, 1 - momentum, epsilon)
