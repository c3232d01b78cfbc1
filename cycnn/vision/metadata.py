"""The labels and the recipe that travel in a model's metadata."""

import json
from collections.abc import Sequence

from cycnn import nn
from cycnn.errors import ModelError
from cycnn.vision.recipe import Recipe, as_recipe

LABELS_KEY, RECIPE_KEY = "cycnn.labels", "cycnn.preprocess"


def write_metadata(
    model: nn.Module,
    *,
    labels: Sequence[str] | None = None,
    preprocess: Recipe | str | None = None,
) -> None:
    """Record labels and a recipe in a model, so that its saved file classifies on its own.

    Parameters
    ----------
    model : Module
    labels : sequence of str, optional
        One for each class, in the order of the model's outputs.
    preprocess : Recipe or {"unit", "imagenet", "raw"}, optional
    """
    if isinstance(labels, str):
        raise TypeError(f"labels must be a list with one for each class, got the text {labels!r}")
    if labels is not None:
        model.metadata[LABELS_KEY] = json.dumps([str(label) for label in labels])
    if preprocess is not None:
        model.metadata[RECIPE_KEY] = as_recipe(preprocess).to_json()


def stored_labels(model: nn.Module) -> list[str] | None:
    """Give the labels recorded in a model, if any."""
    if LABELS_KEY not in model.metadata:
        return None
    try:
        labels = json.loads(model.metadata[LABELS_KEY])
    except (ValueError, RecursionError):
        labels = None
    if not isinstance(labels, list) or not all(isinstance(label, str) for label in labels):
        raise ModelError(f"the model's {LABELS_KEY} is not a JSON list of strings")
    return labels


def stored_recipe(model: nn.Module) -> Recipe:
    """Give the recipe recorded in a model. A guess would give wrong answers silently."""
    if RECIPE_KEY not in model.metadata:
        raise ModelError(
            "the model does not say how to prepare its pictures: pass --preprocess "
            "(preprocess= in Python) with unit, imagenet or raw"
        )
    return Recipe.from_json(model.metadata[RECIPE_KEY])
