"""Layers that only pass their settings to one operator: activations, pooling and the like."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cycnn import ops
from cycnn.graph import Parameter, Value
from cycnn.nn.module import Module
from cycnn.ops.window import Padding, Size

__all__ = [
    "GELU",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AvgPool1d",
    "AvgPool2d",
    "Dropout",
    "Flatten",
    "Hardsigmoid",
    "Hardswish",
    "Identity",
    "LeakyReLU",
    "LogSoftmax",
    "MaxPool1d",
    "MaxPool2d",
    "PReLU",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Tanh",
]


class _Function(Module):
    def __init__(self, function: Callable[..., Any], **settings: Any) -> None:
        """The settings become attributes, and are passed to the function in this order."""
        super().__init__()
        self._function, self._names = function, tuple(settings)
        vars(self).update(settings)

    def forward(self, x: Value) -> Value:
        return self._function(x, *(getattr(self, name) for name in self._names))

    def settings(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._names)


class Identity(Module):
    """Returns its input."""

    def forward(self, x: Value) -> Value:
        return x


class Flatten(_Function):
    """Merges a range of axes, by default all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__(ops.flatten, start_dim=start_dim, end_dim=end_dim)


class Softmax(_Function):
    """Turns scores into probabilities along an axis, by default the channels."""

    def __init__(self, dim: int = 1) -> None:
        super().__init__(ops.softmax, dim=dim)


class LogSoftmax(_Function):
    """The logarithm of `Softmax`."""

    def __init__(self, dim: int = 1) -> None:
        super().__init__(ops.log_softmax, dim=dim)


class Dropout(_Function):
    """In a training call, zeroes each element with probability `p` and scales up the rest."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__(ops.dropout, p=p)


class ReLU(_Function):
    """``max(x, 0)``. Here and in the other layers, `inplace` changes nothing."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(ops.relu)


class ReLU6(_Function):
    """``min(max(x, 0), 6)``."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(ops.relu6)


class LeakyReLU(_Function):
    """``x`` where it is positive, and otherwise ``negative_slope * x``."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(ops.leaky_relu, negative_slope=negative_slope)


class PReLU(Module):
    """`LeakyReLU` with one learnt slope, or one for each channel."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        super().__init__()
        self.weight = Parameter(np.full(num_parameters, init))

    def forward(self, x: Value) -> Value:
        return ops.prelu(x, self.weight)


class Sigmoid(_Function):
    """``1 / (1 + exp(-x))``."""

    def __init__(self) -> None:
        super().__init__(ops.sigmoid)


class Tanh(_Function):
    """The hyperbolic tangent."""

    def __init__(self) -> None:
        super().__init__(ops.tanh)


class SiLU(_Function):
    """``x * sigmoid(x)``."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(ops.silu)


class GELU(_Function):
    """``x`` times the normal distribution function, or its "tanh" approximation."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__(ops.gelu, approximate=approximate)


class Hardsigmoid(_Function):
    """``relu6(x + 3) / 6``."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(ops.hardsigmoid)


class Hardswish(_Function):
    """``x * hardsigmoid(x)``."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(ops.hardswish)


class _MaxPool(_Function):
    rank = 2

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Padding = 0,
        dilation: Size = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(
            ops.max_pool2d if self.rank == 2 else ops.max_pool1d,
            kernel_size=kernel_size,
            stride=kernel_size if stride is None else stride,
            padding=padding,
            dilation=dilation,
            ceil_mode=ceil_mode,
        )


class MaxPool2d(_MaxPool):
    """The maximum of each window of a picture."""


class MaxPool1d(_MaxPool):
    """The maximum of each window of a signal."""

    rank = 1


class _AvgPool(_Function):
    rank = 2

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(
            ops.avg_pool2d if self.rank == 2 else ops.avg_pool1d,
            kernel_size=kernel_size,
            stride=kernel_size if stride is None else stride,
            padding=padding,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
        )


class AvgPool2d(_AvgPool):
    """The mean of each window of a picture."""


class AvgPool1d(_AvgPool):
    """The mean of each window of a signal."""

    rank = 1


class AdaptiveAvgPool2d(_Function):
    """Average pooling to a given height and width. With 1 it is global pooling."""

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        super().__init__(ops.adaptive_avg_pool2d, output_size=output_size)


class AdaptiveAvgPool1d(_Function):
    """Average pooling to a given length."""

    def __init__(self, output_size: Size) -> None:
        super().__init__(ops.adaptive_avg_pool1d, output_size=output_size)
