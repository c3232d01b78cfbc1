"""Adapting any picture model to take 8-bit pictures and give probabilities."""

from dataclasses import replace
from typing import Any

import numpy as np

from cycnn import nn, ops
from cycnn.errors import ModelError
from cycnn.vision.recipe import Recipe


class PictureNetwork(nn.Module):
    """A model between its normalisation and a softmax, so that all three run as one plan.

    Attributes
    ----------
    recipe : Recipe
        The given recipe, with the size and channels that the model states taking precedence.
    picture_shape : (int, int, int)
        The height, width and channels of each uint8 picture in a batch.
    """

    def __init__(self, model: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.model = model
        self.channels_last, (channels, height, width) = _input_layout(model)
        height = height or (recipe.size[0] if recipe.size else None)
        width = width or (recipe.size[1] if recipe.size else None)
        if height is None or width is None:
            raise ModelError(
                "the model does not state its input size, so the recipe must: for example "
                """--preprocess '{"size": [224, 224]}', or preprocess=Recipe(size=(224, 224))"""
            )
        grey = channels == 1 if channels else recipe.grey
        self.recipe = replace(recipe, size=(height, width), grey=grey)
        self.picture_shape = (height, width, 1 if grey else 3)

    def normalise(self, x: Any) -> Any:
        """The model's input for a batch of 8-bit pictures."""
        mean, std = np.array(self.recipe.mean), np.array(self.recipe.std)
        real = self.model.dtype or np.dtype(np.float32)
        x = ops.cast(x, real) * (1 / (255 * std)).astype(real)
        if mean.any():
            x = x + (-mean / std).astype(real)
        return x if self.channels_last else x.transpose(0, 3, 1, 2)

    def scores(self, x: Any) -> Any:
        """The model's own output for a batch of 8-bit pictures."""
        y = self.model(self.normalise(x))
        if isinstance(y, tuple):
            raise ModelError(f"a classifier has one output, but this model has {len(y)}")
        return y

    def forward(self, x: Any) -> Any:
        return ops.probabilities(self.scores(x))


def _input_layout(model: nn.Module) -> tuple[bool, tuple[int | None, ...]]:
    """Tell whether channels come last, and the channels, height and width that are stated."""
    match model.input_shapes:
        case []:
            return False, (None, None, None)
        case [(_, 1 | 3 as channels, height, width)]:
            return False, (channels, height, width)
        case [(_, height, width, 1 | 3 as channels)]:
            return True, (channels, height, width)
        case [(_, None, height, width)]:
            return False, (None, height, width)
    shapes = ", ".join(map(str, model.input_shapes))
    raise ModelError(
        f"a classifier takes one batch of pictures with 1 or 3 channels, but this takes {shapes}"
    )
