"""Run and train convolutional networks on CPUs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cycnn import nn, ops
from cycnn.config import show_config
from cycnn.kernels.threads import get_num_threads, set_num_threads
from cycnn.nn.random import manual_seed

if TYPE_CHECKING:
    from cycnn import models, optim
    from cycnn.inspection import Cut, explain, gradcam, profile, summary
    from cycnn.onnx import load, save
    from cycnn.training import Trainer
    from cycnn.vision import Classifier

__version__ = "0.1.0"
__all__ = [
    "Classifier",
    "Cut",
    "Trainer",
    "explain",
    "get_num_threads",
    "gradcam",
    "load",
    "manual_seed",
    "models",
    "nn",
    "ops",
    "optim",
    "profile",
    "save",
    "set_num_threads",
    "show_config",
    "summary",
]

# Running a network needs none of these, so they load on first use.
_HOMES = {
    **dict.fromkeys(["Cut", "explain", "gradcam", "profile", "summary"], "inspection"),
    "Classifier": "vision",
    "Trainer": "training",
    "load": "onnx",
    "save": "onnx",
}


def __getattr__(name: str) -> Any:
    if name in ("models", "optim"):
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
