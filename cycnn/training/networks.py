"""Classifiers that are ready to be trained: a small new one, or a trained one with a new head."""

from itertools import pairwise

import numpy as np

from cycnn import nn
from cycnn.errors import ModelError, ShapeError
from cycnn.vision.metadata import stored_recipe, write_metadata
from cycnn.vision.network import PictureNetwork
from cycnn.vision.recipe import Recipe, as_recipe


def small_network(classes: int, channels: int = 3) -> nn.Sequential:
    """Four convolutions and a linear layer, for pictures of any size from about 32 to 128."""
    model = nn.Sequential()
    for inputs, outputs in pairwise((channels, 32, 64, 128, 128)):
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        model.extend([conv, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True)])
    model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, classes)])
    return model


def input_shape(model: nn.Module, recipe: Recipe | None = None) -> tuple[int, int, int]:
    """The shape in which a model takes one picture."""
    network = PictureNetwork(model, recipe or stored_recipe(model))
    height, width, channels = network.picture_shape
    return (height, width, channels) if network.channels_last else (channels, height, width)


def with_new_head(
    model: nn.Module, classes: int, preprocess: Recipe | str | None = None
) -> nn.Module:
    """Freeze a picture classifier, and put a new linear layer in place of its last one.

    Parameters
    ----------
    model : Module
        From `cycnn.load` or `cycnn.models`. It is used up: go on with the result.
    classes : int
    preprocess : Recipe, its JSON, or {"unit", "imagenet", "raw"}, optional
        By default the recipe in the model's metadata.

    Returns
    -------
    Module
        It carries the recipe, but no labels. `unfreeze` makes all of it trainable.
    """
    from cycnn.models import ImageNetwork
    from cycnn.onnx import OnnxModel

    recipe = stored_recipe(model) if preprocess is None else as_recipe(preprocess)
    whole = PictureNetwork(model, recipe)
    try:
        whole.output_shape((1, *whole.picture_shape), np.uint8)
    except (ModelError, ShapeError) as error:
        raise ModelError(f"only a classifier can take a new head: {error}") from None
    if isinstance(model, ImageNetwork):
        result: nn.Module = model.freeze()
        model.head = head = nn.Linear(model.head.in_features, classes)
    elif isinstance(model, OnnxModel):
        dense = [n for n in model.document().nodes if n.op_type in ("Gemm", "MatMul", "Conv")]
        if len(dense) < 2:
            raise ModelError("the model has no layers before its last linear one to build on")
        body = nn.Sequential(model.cut(dense[-1].inputs[0]).freeze())
        if dense[-1].op_type == "Conv":  # it scored every position, and the scores were averaged
            body.append(nn.AdaptiveAvgPool2d(1))
        result = body.append(nn.Flatten())
        body.input_shapes = model.input_shapes
        _, features = body.output_shape((1, *input_shape(model, recipe)))
        body.append(head := nn.Linear(features, classes))
    else:
        raise ModelError(
            f"{type(model).__name__} is not from cycnn.load or cycnn.models: "
            "freeze it and assign its last layer yourself"
        )
    for parameter in head.parameters():
        parameter[...] = 0  # random weights would be noise that a short training has to undo
    result.metadata = {}
    write_metadata(result, preprocess=recipe)
    return result
