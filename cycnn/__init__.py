"""Run and train convolutional networks on CPUs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cycnn import nn, ops, optim
from cycnn.config import show_config
from cycnn.kernels.threads import get_num_threads, set_num_threads
from cycnn.nn.random import manual_seed

if TYPE_CHECKING:
    from cycnn.onnx import load, save
    from cycnn.training import Trainer
    from cycnn.vision import Classifier

__version__ = "0.1.0"
__all__ = [
    "Classifier",
    "Trainer",
    "get_num_threads",
    "load",
    "manual_seed",
    "nn",
    "ops",
    "optim",
    "save",
    "set_num_threads",
    "show_config",
]

# These bring other libraries with them, so they load on first use.
_HOMES = {"Classifier": "vision", "Trainer": "training", "load": "onnx", "save": "onnx"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
