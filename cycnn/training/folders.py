"""Pictures in a folder for each class, as epochs of batches."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from cycnn.errors import ModelError, PictureError
from cycnn.files import StrPath
from cycnn.nn import Module
from cycnn.nn.random import generator
from cycnn.optim.settings import require_number
from cycnn.training.augmentation import Augmentation
from cycnn.training.batches import Epoch, Indexed
from cycnn.vision.decoding import Pixels, failure, read_picture
from cycnn.vision.finding import find_pictures
from cycnn.vision.metadata import stored_labels, stored_recipe, write_metadata
from cycnn.vision.network import PictureNetwork
from cycnn.vision.recipe import Recipe, as_recipe
from cycnn.vision.workers import map_chunks

_CROP_MARGIN = 1.15  # pictures are kept this much larger, so that a crop is hardly enlarged
_SPLITS = {"train", "val", "valid", "validation", "test"}


class PictureFolder:
    """A folder with a subfolder of pictures for each class, for `Trainer.fit` and `evaluate`.

    Parameters
    ----------
    path : str or path
    preprocess : Recipe, its JSON, or {"unit", "imagenet", "raw"}, optional
        By default the recipe in the model's metadata.
    augment : Augmentation or None
        Applied in training only.
    cache_bytes : int
        The memory in which resized pictures are kept from one epoch to the next.

    Attributes
    ----------
    files : dict of str to list of str
        Each class's pictures. The classes are in order of name.
    """

    def __init__(
        self,
        path: StrPath,
        preprocess: Recipe | str | None = None,
        augment: Augmentation | None = Augmentation(),  # noqa: B008 (it is frozen)
        cache_bytes: int = 512 << 20,
    ) -> None:
        require_number("cache_bytes", cache_bytes)
        self.path, self.augment, self.cache_bytes = os.fspath(path), augment, cache_bytes
        self.recipe = None if preprocess is None else as_recipe(preprocess)
        self.files = _classes(self.path)

    def __len__(self) -> int:
        return sum(map(len, self.files.values()))


def _classes(root: str) -> dict[str, list[str]]:
    try:
        names = sorted(name for name in os.listdir(root) if name[0] != "." and name != "__MACOSX")
    except OSError as error:
        raise PictureError(f"{root}: {error.strerror}") from None
    files: dict[str, list[str]] = {}
    place = Path(os.path.realpath(root))
    for name in names:
        folder = os.path.join(root, name)
        if os.path.isdir(folder) and not place.is_relative_to(os.path.realpath(folder)):  # no loop
            for found in find_pictures(folder):
                if isinstance(found, PictureError):
                    raise found
                files.setdefault(name, []).append(found)
    if not files:
        raise PictureError(f"{root}: expected a subfolder of pictures for each class, found none")
    if len(files) > 1 and {name.lower() for name in files} <= _SPLITS:
        raise PictureError(
            f"{root}: {' and '.join(files)} are parts of a data set, not classes; give one of them"
        )
    return files


class _Scores(PictureNetwork):
    def forward(self, x: Any) -> Any:
        y = self.scores(x)
        return y.reshape(len(y), -1)


class FolderBatches(Indexed):
    """8-bit batches, which the network normalises itself.

    Training records the labels and the recipe in the model, where a validation folder finds them.
    """

    def __init__(
        self, model: Module, folder: PictureFolder, batch_size: int, shuffle: bool, training: bool
    ) -> None:
        network = _Scores(model, folder.recipe or stored_recipe(model))
        classes = max(network.output_shape((1, *network.picture_shape), np.uint8)[1], 2)
        labels = _labels(folder, stored_labels(model), classes, training)
        self._files = list(chain.from_iterable(folder.files.values()))
        counts = [len(files) for files in folder.files.values()]
        self._targets = np.repeat([labels.index(name) for name in folder.files], counts)
        super().__init__(network, len(self._files), batch_size, shuffle)
        if training:
            write_metadata(model, labels=labels, preprocess=network.recipe)

        height, width, channels = network.picture_shape
        self._size, self._recipe = (height, width), network.recipe
        self._augment = folder.augment if training else None
        if self._augment and self._augment.crop < 1:
            height, width = math.ceil(height * _CROP_MARGIN), math.ceil(width * _CROP_MARGIN)
            crop = self._recipe.crop and min(self._recipe.crop * _CROP_MARGIN, 1)
            self._recipe = replace(self._recipe, size=(height, width), crop=crop)
        self._capacity = folder.cache_bytes // (height * width * channels)
        self._cache: dict[int, Pixels] = {}

    def epoch(self, training: bool) -> Epoch:
        batches = self.deal(training)
        # A picture's seed depends on the epoch and on its number, and so not on any thread.
        seed = generator().bit_generator.random_raw() << 64 if self._augment else 0

        def prepare(numbers: Iterator[int]) -> list[Pixels]:
            return [self._picture(number, seed + number) for number in numbers]

        with closing(map_chunks(prepare, iter(np.concatenate(batches).tolist()))) as chunks:
            pictures = chain.from_iterable(chunks)
            for chosen in batches:
                yield np.stack(list(islice(pictures, len(chosen)))), self._targets[chosen]

    def _picture(self, number: int, seed: int) -> Pixels:
        if (pixels := self._cache.get(number)) is None:
            whole = read_picture(self._files[number])
            try:
                pixels = self._recipe.fit(whole)
            except PictureError as error:
                raise failure(self._files[number], error) from None
            if number < self._capacity:
                self._cache[number] = pixels.copy()  # it may be a view of something larger
        return self._augment.apply(pixels, self._size, seed) if self._augment else pixels


def _labels(
    folder: PictureFolder, known: list[str] | None, classes: int, training: bool
) -> Sequence[str]:
    """The name of each output. A model's own labels keep their order, whichever are present."""
    if known is not None and len(known) == classes:
        strangers = [name for name in folder.files if name not in known]
        if not strangers:
            return known
        if not training:
            raise ModelError(f"{folder.path}: the model has no class {strangers[0]!r}")
    if len(folder.files) != classes:
        raise ModelError(
            f"{folder.path}: the model has {classes} classes, "
            f"but the number of class folders is {len(folder.files)}"
        )
    return list(folder.files)
