"""ONNX, the one model file format."""

from cycnn.onnx.exporting import save
from cycnn.onnx.importing import OnnxModel, load

__all__ = ["OnnxModel", "load", "save"]
