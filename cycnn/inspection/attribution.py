"""Grad-CAM: a layer's channels, each weighted by how much it raises a class's score."""

import os
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from operator import index

import numpy as np
from numpy.typing import ArrayLike

from cycnn import nn, ops
from cycnn.errors import ModelError, ShapeError
from cycnn.graph import Input, Value, gradients, topological, tracing
from cycnn.inspection.heatmaps import HeatMap
from cycnn.inspection.inputs import require_model
from cycnn.inspection.naming import Recorded, look_up, recorded
from cycnn.nn.calling import signature_of
from cycnn.ops.activations import SIGMOID
from cycnn.ops.layout import Reshape, Transpose
from cycnn.ops.pool import Pool
from cycnn.ops.scores import logits_of
from cycnn.plan import compile_graph
from cycnn.vision import Classifier, read_picture
from cycnn.vision.decoding import FilePath, Pixels
from cycnn.vision.metadata import stored_labels


def gradcam(
    model: nn.Module, x: ArrayLike, target: int | str | None = None, layer: str | None = None
) -> list[HeatMap]:
    """Find where in each picture of a batch a classifier sees a class.

    Batch norm uses its stored statistics, nothing drops out, and the model is left as it was.

    Parameters
    ----------
    model : Module
        Gives a score for each class, with or without a softmax or sigmoid at its end.
    x : array
        A batch of pictures, prepared as the model takes them.
    target : int or str, optional
        A class, or its label in the model's metadata. By default each picture's most probable.
    layer : str, optional
        A name as `summary` lists it. By default the last that has more than one pixel.

    Returns
    -------
    list of HeatMap
    """
    require_model(model)
    return _heat_maps(model, np.asarray(x), stored_labels(model), target, layer)


def explain(
    classifier: Classifier,
    picture: FilePath | Pixels,
    target: int | str | None = None,
    layer: str | None = None,
) -> HeatMap:
    """Run `gradcam` on a picture as a classifier prepares it, and lay the result over the original.

    Parameters
    ----------
    classifier : Classifier
    picture : a file, or an RGB uint8 array of shape (height, width, 3)
    target, layer
        As for `gradcam`.
    """
    pixels = read_picture(picture) if isinstance(picture, str | os.PathLike) else picture
    x = classifier.model_input(pixels)
    (found,) = _heat_maps(classifier.model, x, classifier.labels, target, layer)
    return replace(found, picture=pixels, region=classifier.recipe.region(pixels.shape[:2]))


def _heat_maps(
    model: nn.Module,
    x: np.ndarray,
    labels: Sequence[str] | None,
    target: int | str | None,
    layer: str | None,
) -> list[HeatMap]:
    if x.ndim != 4 or not all(x.shape[1:]):
        raise ShapeError(f"gradcam expected a batch of pictures, with 4 axes, got {x.shape}")
    graph = recorded(
        model, signature_of(model, [np.broadcast_to(x.dtype.type(), (1, *x.shape[1:]))])
    )
    if len(graph.outputs) != 1:
        raise ModelError(f"a classifier has one output, but this model has {len(graph.outputs)}")
    with tracing():
        probabilities, scores = ops.probabilities(graph.outputs[0]), _scores(graph.outputs[0])
        layer, features = _features(graph, layer, scores)
        choice, axes = Input(scores.shape, scores.dtype), _channels_first(features)
        slopes = gradients({scores: choice}, [features])[0].transpose(axes)
        cam = (features.transpose(axes) * slopes.mean((2, 3), True)).sum((0, 1))
    classify = compile_graph(graph.inputs, [probabilities])
    locate = compile_graph([*graph.inputs, choice], [cam])

    classes = scores.shape[1]
    if labels is None or len(labels) != classes:  # a replaced head leaves the old labels behind
        labels = [str(number) for number in range(classes)]
    asked = None if target is None else _class_of(target, labels)
    found = []
    for picture in x:
        odds = classify.run([picture[None]])[0][0]
        chosen = int(odds.argmax()) if asked is None else asked
        (heat,) = locate.run([picture[None], np.eye(1, classes, chosen)])
        if not np.isfinite(heat).all() or not np.isfinite(odds).all():
            raise ModelError("the model's output is not a number")
        heat = heat.clip(0) / (heat.max() if heat.max() > 0 else 1)
        found.append(
            HeatMap(heat, chosen, labels[chosen], odds.item(chosen), layer, _shown(picture))
        )
    return found


def _scores(y: Value) -> Value:
    """The classes' scores before any squashing, whose gradient vanishes when the model is sure."""
    y = y.reshape(1, -1)
    inner = y.inputs[0] if isinstance(y.op, Reshape) else y
    if inner.op == SIGMOID:
        y = inner.inputs[0].reshape(1, -1)
    return ops.concatenate([-y, y], 1) if y.size == 1 else logits_of(y)


def _features(graph: Recorded, layer: str | None, scores: Value) -> tuple[str, Value]:
    used = set(topological([scores]))
    maps = {k: v for k, v in graph.named.items() if v in used and v.ndim == 4 and not v.fixed}
    if layer is None:
        for name, value in reversed(maps.items()):
            if max(value.transpose(_channels_first(value)).shape[2:]) > 1:
                return name, value
        raise ModelError("the model has no named feature map to draw a heat map from")
    value = look_up(graph.named, layer)
    if layer not in maps:
        raise ModelError(
            f"{layer!r}, of shape {value.shape}, is not a feature map that the scores use"
        )
    return layer, value


def _channels_first(value: Value) -> list[int]:
    """The order of axes that undoes the transposes since the last convolution."""
    axes = [0, 1, 2, 3]
    while value.op and not value.op.multiply_adds(value):
        if isinstance(value.op, Transpose):
            axes = [value.op.axes[axis] for axis in axes]
        sources = [x for x in value.inputs if x.ndim == 4 and not x.fixed]
        if not sources or isinstance(value.op, Pool):
            break
        value = sources[0]
    return np.argsort(axes).tolist()


def _class_of(target: int | str, labels: Sequence[str]) -> int:
    if not isinstance(target, str):
        if not 0 <= index(target) < len(labels):
            raise ModelError(f"the model's classes are 0 to {len(labels) - 1}, not {target}")
        return index(target)
    matches = [number for number, label in enumerate(labels) if label == target]
    if len(matches) > 1:
        raise ModelError(f"classes {matches} are all labelled {target!r}: give the number of one")
    if not matches:
        close = ", ".join(map(repr, get_close_matches(target, labels)))
        raise ModelError(f"no class is labelled {target!r}{close and f': did you mean {close}?'}")
    return matches[0]


def _shown(x: np.ndarray) -> Pixels:
    """A model's input stretched over 0 to 255, in grey unless it has three channels."""
    if x.shape[0] in (1, 3) or x.shape[2] not in (1, 3):
        x = x.transpose(1, 2, 0)
    x = x.astype(float) if x.shape[2] == 3 else x.mean(2, keepdims=True).repeat(3, 2)
    return np.rint((x - x.min()) * (255 / (np.ptp(x) or 1))).astype(np.uint8, order="C")
