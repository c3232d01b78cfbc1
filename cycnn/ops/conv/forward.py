"""Convolution and its weight gradient, before an algorithm is chosen."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cycnn.errors import ShapeError
from cycnn.graph import Constant, Op, Operand, Shape, Value
from cycnn.graph.operator import lift
from cycnn.ops.arithmetic import MULTIPLY
from cycnn.ops.assemble import pad
from cycnn.ops.conv import depthwise, direct, narrow, shortcuts, stencil, winograd
from cycnn.ops.conv.choice import Problem, cheapest, is_narrow, is_stencil
from cycnn.ops.conv.sliding import Sliding
from cycnn.ops.eager import operator
from cycnn.ops.epilogue import Epilogue, is_rectified
from cycnn.ops.exchange import Writer, imports
from cycnn.ops.layout import Transpose, broadcast_to
from cycnn.ops.pool import channel_sums
from cycnn.ops.window import (
    AutoPad,
    Padding,
    Size,
    Window,
    as_pictures,
    onnx_padding,
    require_rank,
    spatial_rank,
    window_for,
    with_rank,
)


class Conv(Sliding):
    """Takes weights of [outputs, inputs a group, rows, columns]."""

    def scale_weights(self, weights: Value, scale: Value) -> Value:
        return weights * scale.reshape(-1, 1, 1, 1)

    def gradient(self, node: Value, dy: Value) -> list[Value]:
        from cycnn.ops.conv.transposed import ConvTranspose  # each is the other's gradient

        x, weights, *bias = node.inputs
        return [
            ConvTranspose(self.window, self.groups, x.shape[2:])(dy, weights),
            WeightGradient(self.window, self.groups)(x, dy),
            *[channel_sums(dy)] * len(bias),
        ]

    def simplify(self, node: Value, private: Callable[[Value], bool]) -> Value | None:
        """Scaling the input by a number, as pictures are, is cheaper done to the weights."""
        x, weights, *bias = node.inputs
        turned = x if isinstance(x.op, Transpose) and private(x) else None
        scaled = x if turned is None else x.inputs[0]
        if scaled.op != MULTIPLY or not private(scaled) or not weights.fixed:
            return None
        source, factor = scaled.inputs
        if not isinstance(factor, Constant) or source.shape != scaled.shape or not factor.size:
            return None
        number = factor.storage.flat[0]
        if not np.isfinite(number) or (factor.storage != number).any():
            return None
        x = source if turned is None or turned.op is None else turned.op(source)
        return self(x, weights * number, *bias)

    def absorb(self, node: Value, consumer: Value) -> Value | None:
        fused = super().absorb(node, consumer)
        if fused is None or not isinstance(fused.op, Conv) or not fused.op.epilogue.pools:
            return fused
        # Where the depthwise kernel cannot pool, it and a pass beat the kernel that could do both.
        problem = Problem.of(node.inputs[0], self.window, self.groups, self.outputs)
        lost = depthwise.is_built(problem) != depthwise.is_built(problem, fused.op.epilogue.pooling)
        return None if lost else fused

    def join(self, nodes: Sequence[Value]) -> dict[Value, Value]:
        return shortcuts.join_thin_layers(nodes)

    def as_result(self, node: Value, private: Callable[[Value], bool]) -> Value | None:
        x = node.inputs[0]
        problem = Problem.of(x, self.window, self.groups, self.outputs)._replace(to_planes=True)
        if problem.from_planes and is_narrow(problem) and not self.epilogue.pools:
            return narrow.convolve(problem, self.epilogue, *node.inputs)
        return None

    def specialise(self, node: Value) -> Value:
        x, weights, *extras = node.inputs
        if (cheaper := shortcuts.find(self, node)) is not None:
            return cheaper
        x, window, groups = _prepared(x, self.window, self.groups, self.outputs)
        problem = Problem.of(x, window, groups, self.outputs)
        problem = problem._replace(folds=weights.fixed or math.prod(problem.pixels) >= 4096)
        if is_narrow(problem) and not self.epilogue.pools:
            return narrow.convolve(problem, self.epilogue, x, weights, *extras)
        if depthwise.is_built(problem, self.epilogue.pooling):
            return depthwise.convolve(problem, self.epilogue, x, weights, *extras)
        if is_stencil(problem):
            return stencil.convolve(problem, self.epilogue, x, weights, *extras)
        problem = problem._replace(rectified=is_rectified(x), pools=self.epilogue.pools)
        if tile := cheapest(problem, transforms_weights=not weights.fixed).tile:
            return winograd.convolve(problem, tile, self.epilogue, x, weights, *extras)
        return direct.convolve(problem, self.epilogue, x, weights, *extras)

    def to_onnx(self, node: Value, writer: Writer) -> str:
        return writer.node("Conv", *node.inputs, group=self.groups, **self.window.onnx_attributes())


class WeightGradient(Op):
    """Takes a convolution's input and its output's gradient."""

    window: Window
    groups: int

    def shape(self, x: Value, dy: Value) -> Shape:
        return dy.shape[1], x.shape[1] // self.groups, *self.window.kernel

    def specialise(self, node: Value) -> Value:
        x, dy = node.inputs
        x, window, groups = _prepared(x, self.window, self.groups, dy.shape[1])
        problem = Problem.of(x, window, groups, dy.shape[1])
        if is_narrow(problem):
            return narrow.weight_gradient(problem, x, dy)
        if depthwise.is_built(problem):
            return depthwise.weight_gradient(problem, x, dy)
        if window == Window((1, 1)):  # then the two operands can change places
            turned = Problem.of(dy, window, groups, x.shape[1])
            if is_narrow(turned):
                return narrow.weight_gradient(turned, dy, x).transpose(1, 0, 2, 3)
        tile = cheapest(problem, transforms_weights=True, gradient=True).tile
        if tile:
            return winograd.weight_gradient(problem, tile, x, dy)
        return direct.weight_gradient(problem, x, dy)


def _prepared(x: Value, window: Window, groups: int, outputs: int) -> tuple[Value, Window, int]:
    """An equal problem, for the two geometries that the kernels would run slowly."""
    count, channels, *size = x.shape
    if groups == channels and 1 < groups < outputs:  # repeat channels, to make it depthwise
        x = broadcast_to(x[:, :, None], (count, channels, outputs // channels, *size))
        x, groups = x.reshape(count, outputs, *size), outputs
    if max(window.span) > 11 and min(*window.before, *window.after) >= 0 and window.padded:
        # Bands under so wide a window would mostly overlap, so pad once.
        sides = zip(window.before, window.after, strict=True)
        x = pad(x.transpose(0, 2, 3, 1), [(0, 0), *sides, (0, 0)]).transpose(0, 3, 1, 2)
        window = window._replace(before=(0, 0), after=(0, 0))
    return x, window, groups


def check_channels(x: Value, channels: int) -> None:
    if x.shape[1] != channels:
        advice = ""
        if x.ndim == 4 and x.shape[3] == channels:
            advice = "; for channels-last pictures, pass x.transpose(0, 3, 1, 2)"
        raise ShapeError(f"expected {channels} channels in axis 1, got shape {x.shape}{advice}")


def check_weights(weight: Value, rank: int, groups: int) -> None:
    if weight.ndim != rank + 2 or not weight.size:
        raise ShapeError(f"expected weights with {rank + 2} axes, got shape {weight.shape}")
    if groups < 1 or weight.shape[0] % groups:
        raise ShapeError(f"weights of shape {weight.shape} do not divide into {groups} groups")


def bias_operands(bias: "Operand | None", outputs: int) -> list[Operand]:
    if bias is not None and getattr(bias, "shape", ()) != (outputs,):
        raise ShapeError(
            f"expected a bias of shape ({outputs},), got {getattr(bias, 'shape', bias)}"
        )
    return [] if bias is None else [bias]


def convolve(
    rank: int,
    x: Operand,
    weight: Operand,
    bias: "Operand | None",
    stride: Size,
    padding: Padding,
    dilation: Size,
    groups: int,
    padding_mode: str,
) -> Value:
    x, weight = lift(x, weight)
    require_rank(x, rank)
    check_weights(weight, rank, groups)
    Op().dtype(x, weight)  # 8-bit pictures are usually channels-last too, and this says more
    check_channels(x, weight.shape[1] * groups)
    window = window_for(x.shape[2:], weight.shape[2:], stride, dilation, padding)
    x = as_pictures(x)
    if padding_mode != "zeros":
        x = pad(x, [(0, 0), (0, 0), *zip(window.before, window.after, strict=True)], padding_mode)
        window = window._replace(before=(0, 0), after=(0, 0))
    op = Conv(window, groups, weight.shape[0], epilogue=Epilogue(bias=bias is not None))
    return with_rank(op(x, as_pictures(weight), *bias_operands(bias, op.outputs)), rank)


@operator
def conv2d(
    x: Operand,
    weight: Operand,
    bias: "Operand | None" = None,
    stride: Size = 1,
    padding: Padding = 0,
    dilation: Size = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
) -> Value:
    """Convolve a batch of pictures, as PyTorch does (the filter is not flipped).

    Parameters
    ----------
    x : array of shape (batch, channels, height, width)
    weight : array of shape (outputs, channels // groups, rows, columns)
    bias : array of shape (outputs,), optional
    stride, dilation : int or (rows, columns)
    padding : int, (rows, columns), (top, left, bottom, right), "same" or "valid"
        "same" gives ``ceil(size / stride)`` outputs, with any odd pixel at the bottom and right.
    groups : int
    padding_mode : "zeros", "reflect", "replicate" or "circular"

    Examples
    --------
    >>> x, weight = np.ones((1, 3, 8, 8), np.float32), np.ones((4, 3, 3, 3), np.float32)
    >>> ops.conv2d(x, weight, stride=2, padding="same").shape
    (1, 4, 4, 4)
    """
    return convolve(2, x, weight, bias, stride, padding, dilation, groups, padding_mode)


@operator
def conv1d(
    x: Operand,
    weight: Operand,
    bias: "Operand | None" = None,
    stride: Size = 1,
    padding: Padding = 0,
    dilation: Size = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
) -> Value:
    """`conv2d` for signals of shape (batch, channels, length)."""
    return convolve(1, x, weight, bias, stride, padding, dilation, groups, padding_mode)


def check_kernel_shape(kernel_shape: Shape, weight: Value) -> None:
    if kernel_shape and kernel_shape != weight.shape[2:]:
        raise ShapeError(
            f"kernel_shape {kernel_shape} does not fit weights of shape {weight.shape}"
        )


@imports("Conv")
def _conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Size = 1,
    group: int = 1,
    kernel_shape: tuple[int, ...] = (),
    pads: Size = 0,
    strides: Size = 1,
) -> Value:
    check_kernel_shape(kernel_shape, weight)
    rank, padding = spatial_rank(weight), onnx_padding(auto_pad, pads)
    return convolve(rank, x, weight, bias, strides, padding, dilations, group, "zeros")
