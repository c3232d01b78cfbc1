"""ONNX, the one model file format."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cycnn.onnx.importing import OnnxModel, load

if TYPE_CHECKING:
    from cycnn.onnx.exporting import save

__all__ = ["OnnxModel", "load", "save"]


def __getattr__(name: str) -> Any:
    if name != "save":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.exporting").save  # running a model does not wait for it
