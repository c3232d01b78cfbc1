"""ONNX's normalisations other than batch norm, in terms of cycnn's."""

from cycnn.errors import ShapeError
from cycnn.graph import Value
from cycnn.ops.arithmetic import SQRT
from cycnn.ops.assemble import pad
from cycnn.ops.exchange import imports
from cycnn.ops.layout import axis_of, broadcast_to
from cycnn.ops.norm import Normalise, group_norm, instance_norm, moments


@imports("InstanceNormalization")
def _instance(x: Value, weight: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return instance_norm(x, weight, bias, epsilon)


@imports("GroupNormalization")
def _group(
    x: Value,
    weight: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    if weight.shape == (num_groups,):  # before opset 21, there was one number a group
        split = (num_groups, x.shape[1] // num_groups)
        weight, bias = (broadcast_to(v[:, None], split).reshape(-1) for v in (weight, bias))
    return group_norm(x, num_groups, weight, bias, epsilon)


@imports("LayerNormalization")
def _layer(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> list[Value]:
    axes = tuple(range(axis_of(axis, x.ndim), x.ndim))
    mean, variance = moments(x, axes)
    y = Normalise(axes, epsilon)(x, weight, 0 if bias is None else bias)
    return [y, mean, 1 / SQRT(variance + epsilon)]


@imports("LRN")
def _local_response(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    if size < 1:
        raise ShapeError(f"the size must be positive, not {size}")
    channels = x.shape[1]
    before, after = min((size - 1) // 2, channels), min(size // 2, channels)
    squares = pad(x * x, [(0, 0), (before, after), *[(0, 0)] * (x.ndim - 2)])
    shifted = (squares[:, at : at + channels] for at in range(1, before + after + 1))
    return x * (sum(shifted, squares[:, :channels]) * (alpha / size) + bias) ** -beta
