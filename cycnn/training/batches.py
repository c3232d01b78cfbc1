"""Arrays and iterables as epochs of batches."""

from collections.abc import Generator, Iterable, Sized
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from cycnn.errors import DtypeError
from cycnn.nn import Module
from cycnn.nn.random import generator
from cycnn.optim.settings import require_count
from cycnn.training.losses import Loss
from cycnn.training.stepping import LossGraph, check_lengths

Epoch: TypeAlias = Generator[tuple[np.ndarray, np.ndarray], None, None]


class Batches:
    """A source of batches for a model."""

    #: What takes these batches: the model, or a module around it.
    network: Module
    #: The batches in an epoch, if that is known.
    length: int | None

    def epoch(self, training: bool) -> Epoch:
        """One pass. In training it may be shuffled and augmented."""
        raise NotImplementedError


class Indexed(Batches):
    """Numbered samples, which are dealt into batches."""

    def __init__(self, network: Module, samples: int, batch_size: int, shuffle: bool) -> None:
        require_count("batch_size", batch_size)
        # A lone last sample joins the batch before it, because batch norm cannot train on one.
        starts = range(0, max(samples - (batch_size > 1), 1), batch_size)
        self._bounds, self._shuffle = [*starts, samples], shuffle
        self.network, self.length = network, len(starts)

    def deal(self, training: bool) -> list[np.ndarray]:
        """The numbers of each batch's samples."""
        samples = self._bounds[-1]
        order = (
            generator().permutation(samples) if training and self._shuffle else np.arange(samples)
        )
        return [order[start:stop] for start, stop in pairwise(self._bounds)]


class ArrayBatches(Indexed):
    def __init__(
        self, model: Module, loss: Loss, pair: tuple[Any, ...], batch_size: int, shuffle: bool
    ) -> None:
        x, targets = self._pair = tuple(map(np.asarray, pair))
        check_lengths(x, targets)
        super().__init__(model, len(x), batch_size, shuffle)
        # A bad label is found now, and not an hour in.
        first = self._bounds[1]
        graph = LossGraph(model, loss, x[:first], targets[:first], training=False)
        loss.check(targets, (len(x), *graph.scores.shape[1:]))

    def epoch(self, training: bool) -> Epoch:
        x, targets = self._pair
        for chosen in self.deal(training):
            yield x[chosen], targets[chosen]


class GivenBatches(Batches):
    def __init__(self, model: Module, batches: Iterable[Any]) -> None:
        self.network, self._batches = model, batches
        self.length = len(batches) if isinstance(batches, Sized) else None

    def epoch(self, training: bool) -> Epoch:
        for batch in self._batches:
            if not isinstance(batch, tuple | list) or len(batch) != 2:
                raise DtypeError(
                    f"a batch is a pair (samples, targets), not this {type(batch).__name__}; "
                    "pass two whole arrays as a tuple"
                )
            yield np.asarray(batch[0]), np.asarray(batch[1])
