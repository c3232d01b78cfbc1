"""How a picture becomes a model's input."""

import json
import math
from dataclasses import asdict, dataclass
from typing import Self, cast

import numpy as np

from cycnn.errors import ModelError, PictureError
from cycnn.vision import antialias
from cycnn.vision.decoding import MAX_PIXELS, Pixels

_RESIZES = ("opencv-bilinear", "pillow-bilinear", "pillow-bicubic")


@dataclass(frozen=True)
class Recipe:
    """A preprocessing recipe: resize the 8-bit picture, then ``(x / 255 - mean) / std``.

    Parameters
    ----------
    size : (int, int), optional
        The height and width that the model is given. By default, those that the model states.
    resize : {"opencv-bilinear", "pillow-bilinear", "pillow-bicubic"}
        Pillow's methods are antialiased; OpenCV's is not.
    crop : float, optional
        Keep the aspect ratio: resize the short side to ``size / crop``, then cut out the centre,
        as timm does. By default the whole picture is stretched to `size`.
    mean, std : tuple of float
        One value, or one for each of red, green and blue.
    grey : bool
        Give the model one channel. This is set for a model that states a one-channel input.

    Examples
    --------
    >>> Recipe(size=(224, 224), resize="pillow-bicubic", crop=0.9, mean=(0.5,), std=(0.5,)).crop
    0.9
    """

    size: tuple[int, int] | None = None
    resize: str = "opencv-bilinear"
    crop: float | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    grey: bool = False

    def __post_init__(self) -> None:
        if self.size is not None:
            sides = np.ravel(self.size).tolist()
            valid = len(sides) == 2 and all(type(side) is int and side > 0 for side in sides)
            self._require("size", valid, "a positive height and width")
            self._require("size", math.prod(sides) <= MAX_PIXELS, f"at most {MAX_PIXELS:,} pixels")
            object.__setattr__(self, "size", tuple(sides))
        self._require("resize", self.resize in _RESIZES, "one of " + ", ".join(_RESIZES))
        self._require("crop", self.crop is None or 0.01 <= self.crop <= 1, "from 0.01 to 1")
        self._require("grey", isinstance(self.grey, bool), "true or false")
        counts, wanted = ((1,), "one number for grey") if self.grey else ((1, 3), "1 or 3 numbers")
        for name in ("mean", "std"):
            values = tuple(float(value) for value in np.ravel(getattr(self, name)))
            self._require(name, len(values) in counts and all(map(math.isfinite, values)), wanted)
            object.__setattr__(self, name, values)
        self._require("std", min(self.std) > 0, "positive")

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise ModelError(f"the recipe's {name} must be {wanted}, got {getattr(self, name)!r}")

    def to_json(self) -> str:
        """Write the recipe as a JSON object."""
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Read what `to_json` wrote. Missing keys take their defaults; unknown ones are errors."""
        try:
            return cls(**json.loads(text))
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise ModelError(f"invalid preprocessing recipe: {error}") from None

    def fit(self, pixels: Pixels) -> Pixels:
        """Resize and crop a picture. The arithmetic is left to the model's graph.

        Parameters
        ----------
        pixels : ndarray of uint8, shape (any, any, 3)

        Returns
        -------
        ndarray of uint8, shape (height, width, 3), or (height, width, 1) if `grey`
        """
        import cv2

        if self.resize == "opencv-bilinear" and self.size and not (self.crop or self.grey):
            return cast("Pixels", cv2.resize(pixels, self.size[::-1]))  # the hot case, kept short
        if self.grey:
            pixels = cast("Pixels", cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
        full, rows, cols = self._window(pixels.shape[:2])
        if self.resize == "opencv-bilinear":
            if full[0] * full[1] > MAX_PIXELS:
                raise PictureError(f"too narrow: it would be resized to {full[1]}x{full[0]}")
            fitted = cv2.resize(pixels, full[::-1])[rows.start : rows.stop, cols.start : cols.stop]
        else:
            fitted = antialias.resize(pixels, full, self.resize.removeprefix("pillow-"), rows, cols)
        return cast("Pixels", fitted[..., None] if self.grey else fitted)

    def region(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        """The rows and columns that `fit` keeps of a picture of some height and width."""
        full, *kept = self._window(shape)
        rows, cols = (
            slice(span.start * side // resized, -(-span.stop * side // resized))
            for span, side, resized in zip(kept, shape, full, strict=True)
        )
        return rows, cols

    def _window(self, shape: tuple[int, ...]) -> tuple[tuple[int, int], range, range]:
        """The size that a picture is resized to, and the rows and columns then cut from it."""
        if self.size is None:
            raise ModelError("this recipe has no size to resize to")
        height, width = full = self.size
        if self.crop is not None:
            full = _cover(shape, (int(height / self.crop), int(width / self.crop)))
        top, left = round((full[0] - height) / 2), round((full[1] - width) / 2)
        return full, range(top, top + height), range(left, left + width)


def _cover(shape: tuple[int, ...], box: tuple[int, int]) -> tuple[int, int]:
    """Scale `shape` until it just covers `box`, with timm's rounding."""
    height, width = shape
    if box[0] == box[1]:
        return box[0] * height // min(shape), box[0] * width // min(shape)
    ratio = min(height / box[0], width / box[1])
    return round(height / ratio), round(width / ratio)


PRESETS = {
    "unit": Recipe(),
    "imagenet": Recipe(
        size=(224, 224),
        resize="pillow-bilinear",
        crop=0.875,
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
    ),
    "raw": Recipe(std=(1 / 255,)),
}


def as_recipe(preprocess: Recipe | str) -> Recipe:
    """Take a recipe, a preset's name or a recipe's JSON."""
    if isinstance(preprocess, Recipe):
        return preprocess
    if preprocess in PRESETS:
        return PRESETS[preprocess]
    if preprocess.lstrip().startswith("{"):
        return Recipe.from_json(preprocess)
    raise ModelError(f"unknown preprocessing {preprocess!r}: choose from {', '.join(PRESETS)}")
