"""Saving any module as an ONNX file."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from cycnn.errors import ModelError, ShapeError
from cycnn.files import StrPath
from cycnn.nn import Module
from cycnn.onnx.document import Document, Port
from cycnn.onnx.importing import OnnxModel
from cycnn.onnx.translating import translate
from cycnn.onnx.writing import write


def save(
    model: Module,
    path: StrPath,
    input_shape: Sequence[int] | Sequence[Sequence[int]] | None = None,
) -> None:
    """Write a model, its weights and its `metadata` to one ONNX file, atomically.

    Batch norm stays unfolded and dropout stays in, so `cycnn.load` gives a model that trains on.

    Parameters
    ----------
    model : Module
    path : str or path
    input_shape : shape, or one for each input
        Without the batch size, which stays open: for example ``(3, 128, 128)``. A model from
        `cycnn.load` needs none, and then keeps its open dimensions.
    """
    if not isinstance(model, Module):
        raise TypeError(f"save takes a model and then a path, but got {type(model).__name__} first")
    for key, text in model.metadata.items():
        if not isinstance(key, str) or not isinstance(text, str):
            raise TypeError(f"metadata holds only text, not {key!r}: {text!r}")
    try:
        document = _document(model, input_shape)
    except ModelError as error:
        raise ModelError(f"cannot write {path}: {error}") from None
    write(replace(document, metadata=model.metadata), path)


def _document(model: Module, input_shape: Any) -> Document:
    if not isinstance(model, OnnxModel):
        stated = [shape[1:] for shape in model.input_shapes] or None
        shapes = _batched(stated if input_shape is None else input_shape)
        names = [f"input_{i}" for i in range(len(shapes))] if len(shapes) > 1 else ["input"]
        dtype = model.dtype or np.dtype(np.float32)
        return translate(model, [Port(n, dtype, s) for n, s in zip(names, shapes, strict=True)])
    document = model.document()

    def traced(input_shape: Any) -> Document:
        shapes = _batched(input_shape)
        if len(shapes) != len(document.inputs):
            raise ShapeError(f"expected {len(document.inputs)} input shapes, got {len(shapes)}")
        inputs = [replace(p, shape=s) for p, s in zip(document.inputs, shapes, strict=True)]
        return translate(model, inputs, [port.name for port in document.outputs])

    if input_shape is not None:
        return traced(input_shape)
    if all((port.shape or ())[:1] == (1,) for port in document.inputs):
        # Tracing opens the batch. Where it cannot, the file stays as it came.
        with suppress(ModelError, ShapeError):
            opened = traced([shape[1:] for shape in model.input_shapes])
            if all(map(_same_rank, opened.outputs, document.outputs)):
                return opened
    return document


def _batched(input_shape: Any) -> list[tuple[int | str, ...]]:
    several = np.iterable(input_shape) and any(map(np.iterable, input_shape))
    shapes = input_shape if several else [input_shape]
    for shape in shapes:
        if not np.iterable(shape) or not all(
            isinstance(n, int | np.integer) and n > 0 for n in shape
        ):
            raise ShapeError(
                "input_shape must give an input's sizes without the batch, "
                f"such as (3, 128, 128), not {input_shape}"
            )
    return [("batch", *map(int, shape)) for shape in shapes]


def _same_rank(a: Port, b: Port) -> bool:
    return len(a.shape or ()) == len(b.shape or ())
