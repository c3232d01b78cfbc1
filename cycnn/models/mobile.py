"""MobileNetV2, MobileNetV3 and EfficientNet: stages of inverted residual blocks."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cycnn import nn
from cycnn.graph import Value
from cycnn.models.base import ImageNetwork, conv
from cycnn.models.blocks import Activation, Chain, NormAct, SqueezeExcite, inverted_residual


class _Stage(NamedTuple):
    channels: int
    kernel: int
    stride: int  # of the first block
    expansions: Sequence[float]  # one for each block
    act: Activation
    squeezes: bool = False


_V2 = [
    _Stage(16, 3, 1, [1], nn.ReLU6),
    _Stage(24, 3, 2, [6] * 2, nn.ReLU6),
    _Stage(32, 3, 2, [6] * 3, nn.ReLU6),
    _Stage(64, 3, 2, [6] * 4, nn.ReLU6),
    _Stage(96, 3, 1, [6] * 3, nn.ReLU6),
    _Stage(160, 3, 2, [6] * 3, nn.ReLU6),
    _Stage(320, 3, 1, [6], nn.ReLU6),
]
_V3_SMALL = [
    _Stage(16, 3, 2, [1], nn.ReLU, squeezes=True),
    _Stage(24, 3, 2, [4.5, 3.67], nn.ReLU),
    _Stage(40, 5, 2, [4, 6, 6], nn.Hardswish, squeezes=True),
    _Stage(48, 5, 1, [3, 3], nn.Hardswish, squeezes=True),
    _Stage(96, 5, 2, [6, 6, 6], nn.Hardswish, squeezes=True),
]
_V3_LARGE = [
    _Stage(16, 3, 1, [1], nn.ReLU),
    _Stage(24, 3, 2, [4, 3], nn.ReLU),
    _Stage(40, 5, 2, [3, 3, 3], nn.ReLU, squeezes=True),
    _Stage(80, 3, 2, [6, 2.5, 2.3, 2.3], nn.Hardswish),
    _Stage(112, 3, 1, [6, 6], nn.Hardswish, squeezes=True),
    _Stage(160, 5, 2, [6, 6, 6], nn.Hardswish, squeezes=True),
]
_B0 = [
    _Stage(16, 3, 1, [1], nn.SiLU, squeezes=True),
    _Stage(24, 3, 2, [6] * 2, nn.SiLU, squeezes=True),
    _Stage(40, 5, 2, [6] * 2, nn.SiLU, squeezes=True),
    _Stage(80, 3, 2, [6] * 3, nn.SiLU, squeezes=True),
    _Stage(112, 5, 1, [6] * 3, nn.SiLU, squeezes=True),
    _Stage(192, 5, 2, [6] * 4, nn.SiLU, squeezes=True),
    _Stage(320, 3, 1, [6], nn.SiLU, squeezes=True),
]


def _rounded(channels: float) -> int:
    """The nearest multiple of 8, or the next if that would lose over a tenth."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 if nearest < 0.9 * channels else nearest


class _Mobile(ImageNetwork):
    """A stem and stages, then the layers that a subclass adds, in the order of their making."""

    def __init__(self, stem: int, act: Activation, stages: Sequence[_Stage], width: float) -> None:
        super().__init__()
        self.conv_stem, self.bn1 = conv(3, stem, 3, 2), NormAct(stem, act)
        self.blocks, inputs = nn.Sequential(), stem
        for stage in stages:
            blocks, outputs = [], _rounded(stage.channels * width)
            for index, expansion in enumerate(stage.expansions):
                hidden, stride = _rounded(inputs * expansion), 1 if index else stage.stride
                se = self._squeeze_excite(inputs, hidden) if stage.squeezes else None
                blocks.append(
                    inverted_residual(inputs, hidden, outputs, stage.kernel, stride, stage.act, se)
                )
                inputs = outputs
            self.blocks.append(nn.Sequential(*blocks))
        self._channels = inputs

    def _squeeze_excite(self, inputs: int, hidden: int) -> SqueezeExcite:
        return SqueezeExcite(hidden, inputs // 4, nn.SiLU, nn.Sigmoid)

    def _widen_and_pool(self, features: int, act: Activation, num_classes: int) -> None:
        self.conv_head, self.bn2 = conv(self._channels, features, 1), NormAct(features, act)
        self.global_pool: nn.Module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.classifier = nn.Linear(features, num_classes)

    def forward(self, x: Value) -> Value:
        for _, layer in self.named_children():
            x = layer(x)
        return x


class MobileNetV2(_Mobile):
    """MobileNetV2, with its channels multiplied by `width`."""

    def __init__(self, width: float = 1.0, num_classes: int = 1000) -> None:
        super().__init__(_rounded(32 * width), nn.ReLU6, _V2, width)
        self._widen_and_pool(_rounded(1280 * max(width, 1)), nn.ReLU6, num_classes)


class EfficientNet(_Mobile):
    """EfficientNet-B0, with its channels multiplied by `width` and its blocks by `depth`."""

    def __init__(self, width: float = 1.0, depth: float = 1.0, num_classes: int = 1000) -> None:
        stages = [
            stage._replace(
                expansions=[stage.expansions[0]] * math.ceil(len(stage.expansions) * depth)
            )
            for stage in _B0
        ]
        super().__init__(_rounded(32 * width), nn.SiLU, stages, width)
        self._widen_and_pool(_rounded(1280 * width), nn.SiLU, num_classes)


class MobileNetV3(_Mobile):
    """MobileNetV3, large or `small`, with its channels multiplied by `width`."""

    def __init__(self, small: bool = False, width: float = 1.0, num_classes: int = 1000) -> None:
        stages, last, features = (_V3_SMALL, 576, 1024) if small else (_V3_LARGE, 960, 1280)
        super().__init__(_rounded(16 * max(width, 1)), nn.Hardswish, stages, width)
        last = _rounded(last * width)
        widening = Chain(conv=conv(self._channels, last, 1), bn1=NormAct(last, nn.Hardswish))
        self.blocks.append(nn.Sequential(widening))
        self.global_pool = nn.AdaptiveAvgPool2d(1)
        self.conv_head, self.act2 = nn.Conv2d(last, features, 1), nn.Hardswish()
        self.flatten = nn.Flatten()
        self.classifier = nn.Linear(features, num_classes)

    def _squeeze_excite(self, inputs: int, hidden: int) -> SqueezeExcite:
        return SqueezeExcite(hidden, _rounded(hidden / 4), nn.ReLU, nn.Hardsigmoid)
