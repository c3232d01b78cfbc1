"""Classifying pictures with a model, its labels and its recipe."""

import io
import math
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Self, TypeAlias, cast

import numpy as np

from cycnn import nn
from cycnn.errors import DtypeError, ModelError, PictureError, ShapeError
from cycnn.vision.decoding import FilePath, Pixels, failure, read_picture
from cycnn.vision.finding import find_pictures
from cycnn.vision.labels import read_labels
from cycnn.vision.metadata import stored_labels, stored_recipe
from cycnn.vision.network import PictureNetwork
from cycnn.vision.prediction import Prediction
from cycnn.vision.recipe import Recipe, as_recipe
from cycnn.vision.sources import load_source
from cycnn.vision.workers import map_chunks, opencv_single_threaded

Pictures: TypeAlias = FilePath | bytes | Pixels | Iterable[FilePath | bytes | Pixels]
Outcome: TypeAlias = Prediction | PictureError
_Item: TypeAlias = str | bytes | Pixels | PictureError

_LONGEST_RUN = 8


class Classifier:
    """Pictures in, labels out.

    A picture's probabilities do not depend on the other pictures or on the number of threads.

    Parameters
    ----------
    model : Module
        Takes a batch of colour or grey pictures, channels first or last, and gives a score for
        each class. Softmax is applied unless the model ends in one.
    labels : sequence of str, or the path of a label file, optional
        By default those in the model's metadata, or else "0", "1" and so on.
    preprocess : Recipe, its JSON, or {"unit", "imagenet", "raw"}, optional
        By default the recipe in the model's metadata. A model without one needs this.

    Attributes
    ----------
    model : Module
    labels : tuple of str
    recipe : Recipe
        As applied: an input size or channel count that the model states overrides the given one.
    """

    def __init__(
        self,
        model: nn.Module,
        labels: Sequence[str] | FilePath | None = None,
        preprocess: Recipe | str | None = None,
    ) -> None:
        if not isinstance(model, nn.Module):
            got = type(model).__name__
            raise TypeError(f"expected a Module, got {got}; Classifier.load takes a file or a name")
        recipe = stored_recipe(model) if preprocess is None else as_recipe(preprocess)
        self._network = PictureNetwork(model, recipe)
        self.model = model
        self.recipe = self._network.recipe

        shape = self._network.picture_shape
        _, classes = cast("tuple[int, int]", self._network.output_shape((1, *shape), np.uint8))

        if isinstance(labels, str | os.PathLike):
            labels = read_labels(labels)
        elif labels is None:
            labels = stored_labels(model)
        self.labels = tuple(map(str, range(classes) if labels is None else labels))
        if len(self.labels) != classes:
            raise ModelError(
                f"the model has {classes} classes, but the number of labels is {len(self.labels)}"
            )

    @classmethod
    def load(
        cls,
        source: FilePath = "face",
        labels: Sequence[str] | FilePath | None = None,
        preprocess: Recipe | str | None = None,
    ) -> Self:
        """Make a classifier from a model file, or a model on the Hugging Face hub.

        Parameters
        ----------
        source : "face", the path of an ONNX file, or a name such as "timm/resnet18.a1_in1k"
        labels, preprocess
            As for `Classifier`.
        """
        return cls(load_source(source), labels, preprocess)

    def predict(self, pictures: Pictures) -> list[Prediction]:
        """Classify pictures on all threads.

        Parameters
        ----------
        pictures : a picture, a folder, or an iterable of them
            A picture is a file's path, a file's bytes, or an RGB uint8 array (height, width, 3).

        Returns
        -------
        list of Prediction
            One for each picture, in order. A folder stands for the pictures under it.

        Raises
        ------
        PictureError
            At the first picture that cannot be read. `stream` carries on instead.
        """
        predictions = []
        with closing(self.stream(pictures)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, PictureError):
                    raise outcome
                predictions.append(outcome)
        return predictions

    def stream(self, pictures: Pictures) -> Generator[Outcome, None, None]:
        """Classify any number of pictures in constant memory, carrying on past bad files.

        Parameters
        ----------
        pictures
            As for `predict`. An iterable is read up to 128 pictures a thread ahead.

        Yields
        ------
        Prediction or PictureError
            One for each picture, in order.
        """
        with closing(self.stream_chunks(pictures)) as chunks:
            for chunk in chunks:
                yield from chunk

    def stream_chunks(self, pictures: Pictures) -> Generator[list[Outcome], None, None]:
        """Yield what `stream` yields, in the lists in which it becomes ready."""
        return map_chunks(self._classify, _items(pictures))

    def model_input(self, pixels: Pixels) -> np.ndarray:
        """The batch of one that `model` is given for an RGB uint8 picture."""
        with opencv_single_threaded():
            return self._network.normalise(self.recipe.fit(_checked(pixels))[None])

    def _classify(self, items: Iterator[_Item]) -> list[Outcome]:
        """Decode a run of pictures and then classify them, so that each job keeps the caches."""
        outcomes: list[Outcome] = []
        length = 1  # runs grow from here, so that a slow model does not overstay its chunk's time
        while run := [(item, self._fitted(item)) for item in islice(items, length)]:
            outcomes += [self._outcome(*pair) for pair in run]
            length = min(2 * length, _LONGEST_RUN)
        return outcomes

    def _fitted(self, item: _Item) -> Pixels | PictureError:
        if isinstance(item, PictureError):
            return item
        try:
            pixels = item if isinstance(item, np.ndarray) else read_picture(item)
        except PictureError as error:
            return PictureError(*error.args)  # without the traceback, which holds the file's bytes
        try:
            return self.recipe.fit(pixels)
        except PictureError as error:
            return failure(item, error)

    def _outcome(self, item: _Item, pixels: Pixels | PictureError) -> Outcome:
        if isinstance(pixels, PictureError):
            return pixels
        # Alone, because the batch size chooses the algorithms, and so the last digits.
        scores = self._network(pixels[None])[0]
        best = scores.argmax()
        if not math.isfinite(probability := scores.item(best)):
            assert not isinstance(item, PictureError)
            return failure(item, "the model's output is not a number")
        file = item if isinstance(item, str) else None
        return Prediction(file, self.labels[best], probability, scores, self.labels)


def _items(pictures: Pictures) -> Iterator[_Item]:
    if isinstance(pictures, io.IOBase):  # iterating would make a picture of each line
        raise DtypeError("a picture is not an open file: pass its path, or file.read()")
    if isinstance(pictures, str | bytes | os.PathLike) or (
        isinstance(pictures, np.ndarray) and pictures.ndim in (2, 3)
    ):
        pictures = [pictures]
    for picture in pictures:
        if isinstance(picture, str | os.PathLike):
            yield from find_pictures(picture)
        else:
            yield picture if isinstance(picture, bytes) else _checked(picture)


def _checked(picture: Pixels) -> Pixels:
    if not isinstance(picture, np.ndarray) or picture.dtype != np.uint8:
        got = getattr(picture, "dtype", type(picture).__name__)
        raise DtypeError(f"a picture is a path, bytes or a uint8 array of 0 to 255, got {got}")
    if picture.shape[2:] != (3,) or not picture.size:
        raise ShapeError(f"a picture is RGB of shape (height, width, 3), got {picture.shape}")
    return picture
