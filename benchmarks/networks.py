"""The networks to train, each written once for `cycnn.nn` and `torch.nn` alike."""

import itertools
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np


def _conv(nn: ModuleType, inputs: int, outputs: int, size: int = 3) -> list[Any]:
    return [nn.Conv2d(inputs, outputs, size, padding=size // 2), nn.ReLU()]


def _conv_bn(nn: ModuleType, inputs: int, outputs: int, size: int = 3, **more: int) -> list[Any]:
    conv = nn.Conv2d(inputs, outputs, size, **{"padding": size // 2, "bias": False, **more})
    return [conv, nn.BatchNorm2d(outputs), nn.ReLU()]


def tiny(nn: ModuleType) -> list[Any]:
    layers = [nn.Conv2d(1, 3, 3), nn.ReLU(), nn.Conv2d(3, 1, 3), nn.ReLU()]
    return [*layers, nn.Flatten(), nn.Linear(576, 5)]


def mnist(nn: ModuleType) -> list[Any]:
    layers = [*_conv(nn, 1, 32), nn.MaxPool2d(2), *_conv(nn, 32, 64), nn.MaxPool2d(2)]
    return [*layers, nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Linear(128, 10)]


def face(nn: ModuleType) -> list[Any]:
    layers = [*_conv_bn(nn, 3, 16, stride=2), nn.MaxPool2d(2)]
    layers += [*_conv_bn(nn, 16, 32, padding=0), nn.MaxPool2d(2)]
    return [*layers, *_conv_bn(nn, 32, 32, stride=2), nn.Flatten(), nn.Linear(2048, 2)]


def vgg(nn: ModuleType) -> list[Any]:
    layers = []
    for inputs, width in itertools.pairwise((3, 32, 64, 128)):
        layers += [*_conv_bn(nn, inputs, width), *_conv_bn(nn, width, width), nn.MaxPool2d(2)]
    return [*layers, nn.Flatten(), nn.Linear(2048, 10)]


def odd_widths(nn: ModuleType) -> list[Any]:
    layers = [*_conv_bn(nn, 3, 13), nn.MaxPool2d(2), *_conv_bn(nn, 13, 27), nn.MaxPool2d(2)]
    return [*layers, *_conv_bn(nn, 27, 45), nn.Flatten(), nn.Linear(45 * 9 * 11, 7)]


def five_by_five(nn: ModuleType) -> list[Any]:
    layers = [*_conv(nn, 3, 32, 5), nn.MaxPool2d(2), *_conv(nn, 32, 48, 5), nn.MaxPool2d(2)]
    return [*layers, nn.Flatten(), nn.Linear(48 * 8 * 8, 10)]


def separable(nn: ModuleType) -> list[Any]:
    layers = _conv_bn(nn, 3, 32, stride=2)
    for inputs, outputs, stride in ((32, 64, 1), (64, 128, 2), (128, 128, 1)):
        layers += _conv_bn(nn, inputs, inputs, stride=stride, groups=inputs)
        layers += _conv_bn(nn, inputs, outputs, 1)
    return [*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)]


def one_by_one(nn: ModuleType) -> list[Any]:
    layers = [*_conv(nn, 3, 64), *_conv(nn, 64, 96, 1), nn.MaxPool2d(2)]
    layers += [*_conv(nn, 96, 192, 1), *_conv(nn, 192, 96, 1)]
    return [*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(96, 10)]


def resnet18(nn: ModuleType) -> list[Any]:
    class Block(nn.Module):
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            stride = outputs // inputs
            first = _conv_bn(nn, inputs, outputs, stride=stride)
            self.body = nn.Sequential(*first, *_conv_bn(nn, outputs, outputs)[:2])
            shortcut = _conv_bn(nn, inputs, outputs, 1, stride=stride)[:2]
            self.shortcut, self.relu = nn.Sequential(*shortcut * (stride > 1)), nn.ReLU()

        def forward(self, x: Any) -> Any:
            y = self.body(x)
            y += self.shortcut(x)
            return self.relu(y)

    stem = [*_conv_bn(nn, 3, 64, 7, stride=2), nn.MaxPool2d(3, 2, 1)]
    blocks = [
        Block(*pair) for pair in itertools.pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512])
    ]
    return [*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]


@dataclass(frozen=True)
class Network:
    layers: Callable[[ModuleType], list[Any]]
    shape: tuple[int, int, int, int]
    classes: int

    def data(self) -> tuple[np.ndarray, Iterator[np.ndarray]]:
        """Return one batch, and endless labels for it.

        The labels change at every step. Otherwise the network would learn the batch by heart,
        and its gradients would sink into denormal numbers, which are slow.
        """
        rng = np.random.default_rng(0)
        x = rng.standard_normal(self.shape, dtype=np.float32)
        return x, itertools.cycle(rng.integers(self.classes, size=(64, len(x)), dtype=np.int64))


NETWORKS = {
    "tiny": Network(tiny, (1, 1, 28, 28), 5),
    "mnist": Network(mnist, (64, 1, 28, 28), 10),
    "face": Network(face, (32, 3, 128, 128), 2),
    "vgg": Network(vgg, (64, 3, 32, 32), 10),
    "odd_widths": Network(odd_widths, (24, 3, 37, 45), 7),
    "5x5": Network(five_by_five, (32, 3, 32, 32), 10),
    "separable": Network(separable, (32, 3, 64, 64), 10),
    "1x1": Network(one_by_one, (32, 3, 32, 32), 10),
    "resnet18": Network(resnet18, (16, 3, 224, 224), 1000),
}


def seeded(state: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Return `state` with values that depend on names and shapes alone, not on the library."""
    arrays = {name: np.asarray(value) for name, value in state.items()}
    for name, array in arrays.items():
        # Batch norm's scales and statistics start equal in both libraries already.
        if array.ndim > 1 or name.endswith("bias"):
            rng = np.random.default_rng(zlib.crc32(name.encode()))
            deviation = (2 / array[0].size) ** 0.5 if array.ndim > 1 else 0.05
            arrays[name] = rng.standard_normal(array.shape, dtype=np.float32) * deviation
    return arrays
