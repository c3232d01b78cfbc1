"""Transposed convolution, which is also a convolution's input gradient."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from cycnn.errors import ShapeError
from cycnn.graph import Op, Operand, Shape, Value, constant
from cycnn.graph.operator import lift
from cycnn.ops.assemble import assemble
from cycnn.ops.conv.forward import (
    Conv,
    WeightGradient,
    bias_operands,
    check_channels,
    check_kernel_shape,
    check_weights,
)
from cycnn.ops.eager import operator
from cycnn.ops.epilogue import Epilogue
from cycnn.ops.exchange import Writer, imports
from cycnn.ops.layout import as_slice
from cycnn.ops.window import (
    AutoPad,
    Padding,
    Size,
    Window,
    as_pictures,
    onnx_padding,
    pair,
    require_rank,
    spatial_rank,
    window_for,
    with_rank,
)


class Phase(NamedTuple):
    """Every stride-th output along an axis, and the stride-1 window that computes those."""

    outputs: range
    taps: range
    dilation: int
    before: int
    after: int


def _phases(window: Window, axis: int, inputs: int, outputs: int) -> list[Phase]:
    kernel, stride, dilation, before, _ = (setting[axis] for setting in window)
    common = math.gcd(stride, dilation)
    phases = []
    for first in range(min(stride, outputs)):
        # Tap k takes input i to output i * stride + k * dilation - before.
        reaching = (k for k in range(kernel)[::-1] if (first + before - k * dilation) % stride == 0)
        taps = range(next(reaching, -1), -1, -stride // common)
        positions = range(first, outputs, stride)
        lead = (taps.start * dilation - first - before) // stride
        trail = len(positions) + (len(taps) - 1) * (dilation // common) - inputs - lead
        phases.append(Phase(positions, taps, dilation // common, lead, trail))
    return phases


class ConvTranspose(Op):
    """The adjoint of the convolution that has this window and an input of this size."""

    window: Window
    groups: int
    size: Shape

    def shape(self, x: Value, weights: Value, *bias: Value) -> Shape:
        return x.shape[0], weights.shape[1] * self.groups, *self.size

    def expand(self, node: Value) -> Value:
        """One ordinary convolution for each phase, so that no zeros are inserted or multiplied."""
        x, weights, *bias = node.inputs
        count, outputs = node.shape[:2]
        kernel = weights.shape[2:]
        turned = weights.reshape(self.groups, -1, *weights.shape[1:]).transpose(0, 2, 1, 3, 4)
        turned = turned.reshape(outputs, -1, *kernel)
        parts = []
        for down, across in product(
            *(_phases(self.window, axis, x.shape[2 + axis], self.size[axis]) for axis in (0, 1))
        ):
            part = bias[0].reshape(-1, 1, 1) if bias else constant(0, x.dtype)
            if down.taps and across.taps:
                taps = turned[..., as_slice(down.taps), as_slice(across.taps)]
                dilation, before, after = zip(down[2:], across[2:], strict=True)
                window = Window((len(down.taps), len(across.taps)), (1, 1), dilation, before, after)
                conv = Conv(window, self.groups, outputs, epilogue=Epilogue(bias=bool(bias)))
                part = conv(x, taps, *bias)
            parts.append((part, (range(count), range(outputs), down.outputs, across.outputs)))
        return assemble(node.shape, parts)

    def gradient(self, node: Value, dy: Value) -> list[Value]:
        x, weights, *bias = node.inputs
        return [
            Conv(self.window, self.groups, x.shape[1])(dy, weights),
            WeightGradient(self.window, self.groups)(dy, x),
            *[dy.sum((0, 2, 3))] * len(bias),
        ]

    def to_onnx(self, node: Value, writer: Writer) -> str:
        extra = tuple(max(-after, 0) for after in self.window.after)
        after = (self.window.after[0] + extra[0], self.window.after[1] + extra[1])
        attributes = self.window._replace(after=after).onnx_attributes()
        return writer.node(
            "ConvTranspose", *node.inputs, group=self.groups, output_padding=extra, **attributes
        )

    def multiply_adds(self, node: Value) -> int:
        x, weights = node.inputs[:2]
        return x.size * math.prod(weights.shape[1:])


def _convolve(
    rank: int,
    x: Operand,
    weight: Operand,
    bias: "Operand | None",
    stride: Size,
    padding: Padding,
    output_padding: Size,
    groups: int,
    dilation: Size,
    output_size: Size | None = None,
) -> Value:
    x, weight = lift(x, weight)
    require_rank(x, rank)
    check_weights(weight, rank, groups)
    check_channels(x, weight.shape[0])
    named = isinstance(padding, str)
    window = window_for(x.shape[2:], weight.shape[2:], stride, dilation, 0 if named else padding)
    x = as_pictures(x)
    reached = (np.array(x.shape[2:]) - 1) * window.stride + window.span
    extra = pair("output_padding", output_padding, rank, 0)
    if (np.maximum(window.stride, window.dilation) <= extra).any():
        raise ShapeError(
            f"output_padding {output_padding} must be below the stride or the dilation"
        )
    full = reached + extra
    before, size = np.array(window.before), full - window.before - window.after
    if output_size is not None or padding in ("same", "same_lower"):
        size = np.multiply(x.shape[2:], window.stride)
        size = size if output_size is None else np.array(pair("output_size", output_size, rank))
        before = np.maximum(full - size + (padding != "same"), 0) // 2
    elif named and padding != "valid":
        raise ShapeError(f'padding must be numbers, "same" or "valid", not {padding!r}')
    if min(*size, *x.shape[2:]) < 1:
        raise ShapeError(f"the padding leaves no output for an input of shape {x.shape}")
    after = reached - before - size
    window = window._replace(before=tuple(before.tolist()), after=tuple(after.tolist()))
    op = ConvTranspose(window, groups, tuple(size.tolist()))
    bias_inputs = bias_operands(bias, weight.shape[1] * groups)
    return with_rank(op(x, as_pictures(weight), *bias_inputs), rank)


@operator
def conv_transpose2d(
    x: Operand,
    weight: Operand,
    bias: "Operand | None" = None,
    stride: Size = 1,
    padding: Padding = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Value:
    """Transposed convolution. The weights are (channels, outputs // groups, rows, columns)."""
    return _convolve(2, x, weight, bias, stride, padding, output_padding, groups, dilation)


@operator
def conv_transpose1d(
    x: Operand,
    weight: Operand,
    bias: "Operand | None" = None,
    stride: Size = 1,
    padding: Padding = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Value:
    """`conv_transpose2d` for signals of shape (batch, channels, length)."""
    return _convolve(1, x, weight, bias, stride, padding, output_padding, groups, dilation)


@imports("ConvTranspose")
def _conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Size = 1,
    group: int = 1,
    kernel_shape: tuple[int, ...] = (),
    output_padding: Size = 0,
    output_shape: tuple[int, ...] = (),
    pads: Size = 0,
    strides: Size = 1,
) -> Value:
    check_kernel_shape(kernel_shape, weight)
    rank, padding = spatial_rank(weight), onnx_padding(auto_pad, pads)
    size = output_shape[-rank:] or None
    return _convolve(
        rank, x, weight, bias, strides, padding, output_padding, group, dilations, size
    )
