"""Normalisation layers."""

from typing import ClassVar

import numpy as np

from cycnn import ops
from cycnn.errors import SettingError, ShapeError
from cycnn.graph import Parameter, Value, current_trace
from cycnn.nn.module import Module
from cycnn.ops.conv.forward import check_channels
from cycnn.ops.window import require_rank, sizes


class _Norm(Module):
    def __init__(self, channels: int, eps: float, affine: bool) -> None:
        super().__init__()
        (self.num_features,) = sizes("the channels", channels, 1)
        if not eps >= 0:
            raise SettingError(f"eps must be a number from 0 up, not {eps}")
        self.eps = eps
        self.weight = Parameter(np.ones(channels)) if affine else None
        self.bias = Parameter(np.zeros(channels)) if affine else None

    def settings(self) -> str:
        return str(self.num_features)


class _BatchNorm(_Norm):
    rank: ClassVar[int]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__(num_features, eps, affine)
        if momentum is None or not 0 <= momentum <= 1:
            raise SettingError(f"momentum must be a number from 0 to 1, not {momentum}")
        self.momentum = momentum
        mean, variance = (Parameter(np.full(num_features, start), buffer=True) for start in (0, 1))
        self.running_mean = mean if track_running_stats else None
        self.running_var = variance if track_running_stats else None

    def forward(self, x: Value) -> Value:
        if (self.rank, x.ndim) != (1, 2):
            require_rank(x, self.rank)
        check_channels(x, self.num_features)
        trace, statistics = current_trace(), (self.running_mean, self.running_var)
        frozen = self.running_mean is not None and self.running_mean.frozen
        learning = trace is not None and trace.training and not frozen
        return ops.batch_norm(
            x, *statistics, self.weight, self.bias, learning, self.momentum, self.eps
        )


class BatchNorm2d(_BatchNorm):
    """Normalises each channel: by the batch in training, and otherwise by running statistics.

    Outside training, or frozen, it is folded into the convolution before it and costs nothing.
    """

    rank = 2


class BatchNorm1d(_BatchNorm):
    """`BatchNorm2d` for shapes (batch, channels) and (batch, channels, length)."""

    rank = 1


class GroupNorm(_Norm):
    """Normalises each group of channels of each sample."""

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True
    ) -> None:
        super().__init__(num_channels, eps, affine)
        if num_groups < 1 or num_channels % num_groups:
            raise ShapeError(f"{num_channels} channels do not divide into {num_groups} groups")
        self.num_groups = num_groups

    def forward(self, x: Value) -> Value:
        return ops.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)

    def settings(self) -> str:
        return f"{self.num_groups}, {self.num_features}"


class InstanceNorm2d(_Norm):
    """Normalises each channel of each picture."""

    def __init__(self, num_features: int, eps: float = 1e-5, *, affine: bool = False) -> None:
        super().__init__(num_features, eps, affine)

    def forward(self, x: Value) -> Value:
        require_rank(x, 2)
        check_channels(x, self.num_features)
        return ops.instance_norm(x, self.weight, self.bias, self.eps)
