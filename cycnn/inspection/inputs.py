"""The inputs that a model is inspected with."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from cycnn import nn
from cycnn.errors import ModelError, ShapeError
from cycnn.graph import Shape
from cycnn.nn.calling import Signature
from cycnn.onnx import OnnxModel
from cycnn.vision.metadata import stored_recipe
from cycnn.vision.network import PictureNetwork


def require_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(
            "expected a Module, such as cycnn.load(path) or classifier.model, "
            f"got {type(model).__name__}"
        )


def signature_for(model: nn.Module, shapes: Sequence[Any]) -> Signature:
    """The given shapes, or else those that the model states, with the types that it takes."""
    for shape in shapes:
        if np.ndim(shape) != 1 or not all(isinstance(n, int | np.integer) and n > 0 for n in shape):
            raise ShapeError(f"expected a shape such as (1, 3, 224, 224), got {shape!r}")
    if shapes and model.input_shapes and len(shapes) != len(model.input_shapes):
        count = len(model.input_shapes)
        raise ShapeError(f"expected one shape for each input, so {count}, got {len(shapes)}")
    real = model.dtype or np.dtype(np.float32)
    ports = model.document().inputs if isinstance(model, OnnxModel) else []
    others = {index: port.dtype for index, port in enumerate(ports) if port.dtype.kind != "f"}
    return [
        (tuple(map(int, shape)), others.get(index, real))
        for index, shape in enumerate(shapes or _stated_shapes(model))
    ]


def _stated_shapes(model: nn.Module) -> list[Shape]:
    stated: list[Any] = [(1, *shape[1:]) if shape else (None,) for shape in model.input_shapes]
    if stated and not any(None in shape for shape in stated):
        return stated
    with suppress(ModelError):
        network = PictureNetwork(model, stored_recipe(model))
        height, width, channels = network.picture_shape
        return [
            (1, height, width, channels) if network.channels_last else (1, channels, height, width)
        ]
    known = " and ".join(str(shape).replace("None", "any") for shape in model.input_shapes if shape)
    raise ShapeError(
        f"the model {f'takes {known}' if known else 'does not state its input'}, so give a shape: "
        "for example --shape 1,3,224,224, or (1, 3, 224, 224) in Python"
    )
