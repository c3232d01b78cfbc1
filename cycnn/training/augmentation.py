"""Random changes to training pictures."""

import math
from dataclasses import dataclass
from random import Random
from typing import cast

import numpy as np

from cycnn.optim.settings import require_number
from cycnn.vision.decoding import Pixels

_LUMA = np.array([0.299, 0.587, 0.114])


@dataclass(frozen=True)
class Augmentation:
    """A random flip, crop and change of colour for each picture in each epoch.

    Parameters
    ----------
    flip : bool
        Mirror half of the pictures. Turn it off for text, digits and the like.
    crop : float
        The smallest share of a picture's area to keep. 1 turns cropping off.
    colour : float
        Brightness, contrast and saturation each change by up to this share.
    """

    flip: bool = True
    crop: float = 0.6
    colour: float = 0.2

    def __post_init__(self) -> None:
        require_number("crop", self.crop, 0, 1, "(]")
        require_number("colour", self.colour, 0, 1)

    def apply(self, pixels: Pixels, size: tuple[int, int], seed: int) -> Pixels:
        """A picture of shape (height, width, 1 or 3), changed and resized to `size`."""
        import cv2

        rng, (height, width, channels) = Random(seed), pixels.shape
        area = rng.uniform(self.crop, 1)
        # The aspect changes by at most 4:3, and never takes a side beyond the picture.
        aspect = max(area, 3 / 4) ** rng.uniform(-1, 1)
        rows = math.ceil(height * min(math.sqrt(area / aspect), 1))
        columns = math.ceil(width * min(math.sqrt(area * aspect), 1))
        top, left = rng.randint(0, height - rows), rng.randint(0, width - columns)
        picture = cv2.resize(pixels[top : top + rows, left : left + columns], size[::-1])
        if self.flip and rng.random() < 0.5:
            picture = cv2.flip(picture, 1)
        if self.colour:
            brightness, contrast, saturation = (1 + self.colour * rng.uniform(-1, 1) for _ in "bcs")
            grey = _LUMA if channels == 3 else 1
            mixing = contrast * (saturation * np.eye(channels) + (1 - saturation) * grey)
            offset = np.full(channels, (1 - contrast) * 128)
            picture = cv2.transform(picture, brightness * np.column_stack([mixing, offset]))
        return cast("Pixels", picture.reshape(*size, channels))
