"""Single layers drawn at random, each written once for cycnn and PyTorch alike."""

import itertools
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

CHANNELS = (1, 3, 8, 13, 16, 24, 32, 48, 64, 96, 100, 128, 256, 512)
SIDES = (7, 13, 14, 19, 28, 32, 38, 56, 64, 75, 112, 150, 224)
LENGTHS = (50, 128, 333, 1024, 4000, 16000)
MOST_VALUES, MOST_MULTIPLIES = 1_500_000, 300_000_000
ACTIVATIONS = {
    **{kind: kind.lower() for kind in ("ReLU", "ReLU6", "Sigmoid", "Tanh", "SiLU", "GELU")},
    **{"Hardsigmoid": "hardsigmoid", "Hardswish": "hardswish", "LeakyReLU": "leaky_relu"},
}
#: Every kind that computes something, repeated to give the common ones more weight.
KINDS = (
    *["Conv2d"] * 14,
    *["depthwise"] * 5,
    *["grouped", "Conv1d", "MaxPool2d", "AvgPool2d", "AdaptiveAvgPool2d", "GroupNorm"] * 2,
    *["ConvTranspose2d", "Linear", "BatchNorm2d", "Upsample"] * 3,
    *["ConvTranspose1d", "MaxPool1d", "AvgPool1d", "AdaptiveAvgPool1d", "BatchNorm1d"],
    *["InstanceNorm2d", "PReLU", "Softmax", "LogSoftmax", "Dropout", *ACTIVATIONS],
)


@dataclass(frozen=True)
class Layer:
    """`nn.<kind>(*settings)`, which computes `<function>(x, *operands)`.

    An operand may name one of the layer's weights. A `depth` makes it a model of so many layers.
    """

    kind: str
    settings: tuple[Any, ...]
    function: str
    operands: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: str = "float32"
    depth: int = 0

    def __str__(self) -> str:
        settings = ", ".join(map(str, self.settings))
        return f"{self.kind}({settings}) {'x'.join(map(str, self.shape))} {self.dtype}"

    def build(self, nn: ModuleType) -> Any:
        layers = [getattr(nn, self.kind)(*self.settings) for _ in range(self.depth or 1)]
        return nn.Sequential(*layers) if self.depth else layers[0]

    def bind(self, state: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(state.get(operand, operand) for operand in self.operands)

    def sample(self) -> np.ndarray:
        return np.random.default_rng(0).standard_normal(self.shape, dtype=self.dtype)

    def upstream(self, shape: Sequence[int]) -> np.ndarray:
        return np.random.default_rng(1).random(tuple(shape), dtype=self.dtype) - 0.5


def _convolution(kind: str, inputs: int, outputs: int, rng: random.Random) -> tuple[Any, ...]:
    """Return the layer's first four fields, and its multiplies for each input position."""
    rank = 1 if kind.endswith("1d") else 2
    size, stride, groups = rng.choice((1, 1, 3, 3, 3, 3, 5, 7)), rng.choice((1, 1, 2)), 1
    if kind.startswith("ConvTranspose"):
        size, stride, padding = rng.choice(((2, 2, 0), (4, 2, 1), (3, 2, 1), (3, 1, 1)))
        function, geometry = f"conv_transpose{rank}d", (stride, padding)
    else:
        if kind == "depthwise":
            size, outputs, groups = max(size, 3), inputs, inputs
        elif kind == "grouped":
            groups = math.gcd(inputs, outputs, rng.choice((2, 4, 8, 32)))
        dilation = rng.choice((1, 1, 1, 1, 2, 4)) if (size, stride) == (3, 1) else 1
        kind, function = f"Conv{rank}d", f"conv{rank}d"
        geometry = stride, size // 2 * dilation, dilation, groups
    settings, operands = (inputs, outputs, size, *geometry), ("weight", "bias", *geometry)
    return kind, settings, function, operands, inputs * outputs * size**rank // groups


def _other(kind: str, channels: int, rng: random.Random) -> tuple[Any, ...]:
    """Return the settings, the function and the operands of a layer that multiplies little."""
    window = rng.choice(((2, 2, 0), (2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1)))
    size, groups = (rng.choice((1, 1, 1, 3, 7)),), math.gcd(channels, rng.choice((4, 8, 32)))
    resizing = None, 2, rng.choice(("nearest", "bilinear"))
    return {
        **{name: ((), function, ()) for name, function in ACTIVATIONS.items()},
        **{f"MaxPool{d}": (window, f"max_pool{d}", window) for d in ("1d", "2d")},
        **{f"AvgPool{d}": (window, f"avg_pool{d}", window) for d in ("1d", "2d")},
        **{f"AdaptiveAvgPool{d}": (size, f"adaptive_avg_pool{d}", size) for d in ("1d", "2d")},
        **dict.fromkeys(
            ("BatchNorm1d", "BatchNorm2d"),
            ((channels,), "batch_norm", ("running_mean", "running_var", "weight", "bias")),
        ),
        "GroupNorm": ((groups, channels), "group_norm", (groups, "weight", "bias")),
        "InstanceNorm2d": ((channels,), "instance_norm", ()),
        "PReLU": ((channels,), "prelu", ("weight",)),
        "Softmax": ((1,), "softmax", (1,)),
        "LogSoftmax": ((1,), "log_softmax", (1,)),
        "Dropout": ((0.5,), "dropout", (0.5,)),
        "Upsample": (resizing, "interpolate", resizing),
    }[kind]


def _draw(kind: str, dtype: str, rng: random.Random) -> Layer:
    """Draw until the layer is small enough for a quick sweep."""
    while True:
        batch = rng.choice((1, 1, 1, 2, 8, 16, 32))
        # Only a network's first and last layers have as few channels as a picture.
        inputs, outputs = rng.choices(CHANNELS if kind.startswith("Conv") else CHANNELS[2:], k=2)
        side = rng.choice(SIDES)
        space = (side, rng.choice((side, side, side * 4 // 3)))
        space = (rng.choice(LENGTHS),) if kind.endswith("1d") else space
        if kind == "Linear":
            batch, inputs, outputs, space = batch * rng.choice((1, 8)), inputs * 8, outputs * 2, ()
            fields, multiplies = (kind, (inputs, outputs), "linear", ("weight", "bias")), 0
        elif kind.startswith("Conv") or kind in ("depthwise", "grouped"):
            *fields, multiplies = _convolution(kind, inputs, outputs, rng)
        else:
            fields, multiplies, outputs = (kind, *_other(kind, inputs, rng)), 0, inputs
        positions = batch * math.prod(space)
        outputs *= 4 if kind.startswith(("ConvTranspose", "Upsample")) else 1
        values = positions * max(inputs, outputs)
        if values <= MOST_VALUES and positions * multiplies <= MOST_MULTIPLIES:
            return Layer(*fields, (batch, inputs, *space), dtype)


def sweep(seed: int, count: int = 200) -> list[Layer]:
    """Return layers of every kind, a third of them in float64."""
    rng = random.Random(seed)
    kinds = itertools.islice(itertools.cycle(KINDS), count)
    return [_draw(kind, rng.choice(("float32", "float32", "float64")), rng) for kind in kinds]
