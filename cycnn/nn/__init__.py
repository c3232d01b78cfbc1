"""Layers and models, with PyTorch's names, defaults and weight layouts."""

from cycnn.graph import Parameter
from cycnn.nn import functional
from cycnn.nn.containers import ModuleList, Sequential
from cycnn.nn.dense import Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d, Linear
from cycnn.nn.functional import *  # noqa: F403
from cycnn.nn.module import Module
from cycnn.nn.norm import BatchNorm1d, BatchNorm2d, GroupNorm, InstanceNorm2d
from cycnn.nn.upsample import Upsample

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "GroupNorm",
    "InstanceNorm2d",
    "Linear",
    "Module",
    "ModuleList",
    "Parameter",
    "Sequential",
    "Upsample",
]
__all__ += functional.__all__
