"""Convolutions and the linear layer."""

import math
from typing import ClassVar

import numpy as np

from cycnn import ops
from cycnn.errors import ShapeError
from cycnn.graph import Parameter, Shape, Value
from cycnn.nn.module import Module
from cycnn.nn.random import generator
from cycnn.ops.assemble import check_pad_mode
from cycnn.ops.window import Padding, Size, sizes, window_for


class _Weighted(Module):
    def __init__(self, shape: Shape, outputs: int, bias: bool) -> None:
        """Draw the weights and the bias as PyTorch does."""
        super().__init__()
        bound = 1 / math.sqrt(math.prod(shape[1:]))
        self.weight = Parameter(generator().uniform(-bound, bound, shape))
        self.bias = Parameter(generator().uniform(-bound, bound, outputs)) if bias else None


class Linear(_Weighted):
    """``x @ weight.T + bias`` over the last axis."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__(sizes("the features", (out_features, in_features)), out_features, bias)
        self.in_features, self.out_features = in_features, out_features

    def forward(self, x: Value) -> Value:
        return ops.linear(x, self.weight, self.bias)

    def settings(self) -> str:
        return f"{self.in_features}, {self.out_features}"


class _Conv(_Weighted):
    rank: ClassVar[int]
    transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Padding = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
    ) -> None:
        sizes("the channels and groups", (in_channels, out_channels, groups), 3)
        if in_channels % groups or out_channels % groups:
            raise ShapeError(
                f"{in_channels} and {out_channels} channels do not divide into {groups} groups"
            )
        window_for((1,) * self.rank, kernel_size, stride, dilation, padding)
        check_pad_mode(padding_mode)
        kernel = sizes("kernel_size", kernel_size, self.rank)
        major, minor = (in_channels, out_channels)[:: 1 if self.transposed else -1]
        super().__init__((major, minor // groups, *kernel), out_channels, bias)
        self.in_channels, self.out_channels, self.kernel_size = in_channels, out_channels, kernel
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.groups, self.padding_mode = groups, padding_mode

    def forward(self, x: Value) -> Value:
        convolve = ops.conv2d if self.rank == 2 else ops.conv1d
        geometry = self.stride, self.padding, self.dilation, self.groups, self.padding_mode
        return convolve(x, self.weight, self.bias, *geometry)

    def settings(self) -> str:
        defaults: dict[str, int | str]
        defaults = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "padding_mode": "zeros"}
        own = vars(self)
        given = [f"{k}={own[k]!r}" for k in defaults if not np.array_equal(own[k], defaults[k])]
        return ", ".join([f"{self.in_channels}, {self.out_channels}, {self.kernel_size}", *given])


class Conv2d(_Conv):
    """Convolution over pictures. `cycnn.ops.conv2d` explains the settings."""

    rank = 2


class Conv1d(_Conv):
    """Convolution over signals of shape (batch, channels, length)."""

    rank = 1


class _ConvTranspose(_Conv):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Padding = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
        )
        self.output_padding = sizes("output_padding", output_padding, self.rank, 0)

    def forward(self, x: Value) -> Value:
        convolve = ops.conv_transpose2d if self.rank == 2 else ops.conv_transpose1d
        geometry = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return convolve(x, self.weight, self.bias, *geometry)


class ConvTranspose2d(_ConvTranspose):
    """Transposed convolution over pictures, which enlarges them by the stride."""

    rank = 2


class ConvTranspose1d(_ConvTranspose):
    """Transposed convolution over signals."""

    rank = 1
