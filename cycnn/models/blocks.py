"""The blocks of MobileNet and EfficientNet."""

from collections.abc import Callable
from typing import TypeAlias

from cycnn import nn
from cycnn.graph import Value
from cycnn.models.base import conv

Activation: TypeAlias = Callable[[], nn.Module]


class NormAct(nn.BatchNorm2d):
    """Batch norm and then an activation, which timm keeps under one name."""

    def __init__(self, channels: int, act: Activation) -> None:
        super().__init__(channels)
        self.act = act()

    def forward(self, x: Value) -> Value:
        return self.act(super().forward(x))


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate that has seen the whole picture."""

    def __init__(self, channels: int, squeezed: int, act: Activation, gate: Activation) -> None:
        super().__init__()
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.conv_reduce, self.act1 = nn.Conv2d(channels, squeezed, 1), act()
        self.conv_expand, self.gate = nn.Conv2d(squeezed, channels, 1), gate()

    def forward(self, x: Value) -> Value:
        return x * self.gate(self.conv_expand(self.act1(self.conv_reduce(self.pool(x)))))


class Chain(nn.Module):
    """Named layers that run in order, with a shortcut around them if `residual`."""

    def __init__(self, residual: bool = False, **layers: nn.Module | None) -> None:
        super().__init__()
        self.residual = residual
        vars(self).update(layers)

    def forward(self, x: Value) -> Value:
        y = x
        for _, layer in self.named_children():
            y = layer(y)
        return y + x if self.residual else y


def inverted_residual(
    inputs: int,
    hidden: int,
    outputs: int,
    kernel: int,
    stride: int,
    act: Activation,
    se: SqueezeExcite | None,
) -> Chain:
    """Widen to `hidden` channels if that is more, filter each alone, and narrow again."""
    residual = stride == 1 and inputs == outputs
    depthwise = conv(hidden, hidden, kernel, stride, groups=hidden)
    narrowing, norm = conv(hidden, outputs, 1), nn.BatchNorm2d(outputs)
    if hidden == inputs:
        return Chain(
            residual,
            conv_dw=depthwise,
            bn1=NormAct(hidden, act),
            se=se,
            conv_pw=narrowing,
            bn2=norm,
        )
    return Chain(
        residual,
        conv_pw=conv(inputs, hidden, 1),
        bn1=NormAct(hidden, act),
        conv_dw=depthwise,
        bn2=NormAct(hidden, act),
        se=se,
        conv_pwl=narrowing,
        bn3=norm,
    )
