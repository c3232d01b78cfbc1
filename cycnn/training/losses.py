"""Losses. Each builds the mean loss of a batch as graph nodes."""

from dataclasses import dataclass

import numpy as np

from cycnn import ops
from cycnn.errors import DtypeError, ShapeError
from cycnn.graph import Shape, Value
from cycnn.ops.scores import logits_of


class Loss:
    def check(self, targets: np.ndarray, output_shape: Shape) -> None:
        """Refuse targets that do not fit the model's output."""

    def __call__(self, output: Value, targets: Value) -> Value:
        """The loss. Targets arrive in the output's precision, whatever type they were given in."""
        raise NotImplementedError


@dataclass(frozen=True)
class CrossEntropyLoss(Loss):
    """For class numbers: one for each sample, or for each pixel. A final softmax is seen through."""

    def check(self, targets: np.ndarray, output_shape: Shape) -> None:
        count, classes, *pixels = output_shape
        if targets.shape != (count, *pixels):
            raise ShapeError(f"expected labels of shape {(count, *pixels)}, got {targets.shape}")
        if targets.dtype.kind not in "iub":
            raise DtypeError(f"labels must be whole class numbers, not {targets.dtype}")
        if targets.astype(np.uint64).max() >= classes:  # negative ones wrap round
            wrong = targets[(targets < 0) | (targets >= classes)][0]
            raise ShapeError(f"label {wrong} is out of range for a model with {classes} classes")

    def __call__(self, output: Value, targets: Value) -> Value:
        classes = np.arange(output.shape[1]).reshape(-1, *[1] * (output.ndim - 2))
        chosen = ops.equal(targets[:, None], classes)
        return (ops.log_softmax(logits_of(output), 1) * chosen).sum() * (-1 / targets.size)
