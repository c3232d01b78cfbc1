"""ONNX operators that are written in terms of cycnn's. Importing this registers them."""

from cycnn.ops.importers import arithmetic, layout, norm, reduce, tensors

__all__ = ["arithmetic", "layout", "norm", "reduce", "tensors"]
