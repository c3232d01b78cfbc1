"""Losses. Each builds the mean loss of a batch as graph nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from cycnn import ops
from cycnn.errors import DtypeError, ModelError, SettingError, ShapeError
from cycnn.graph import Shape, Value
from cycnn.ops.activations import SIGMOID
from cycnn.ops.layout import Reshape
from cycnn.ops.scores import logits_of
from cycnn.optim.settings import require_number


class Loss:
    """The base of losses. A subclass defines ``__call__``, which is traced like a ``forward``."""

    def __call__(self, output: Value, targets: Value) -> Value:
        """The loss. Targets arrive in the output's precision, whatever type they were given in."""
        raise NotImplementedError

    def check(self, targets: np.ndarray, output_shape: Shape) -> None:
        """Refuse targets that do not fit the model's output."""

    def scores(self, output: Value) -> Value:
        """The part of the model's graph that `accuracy` is given."""
        return output

    def accuracy(self, scores: np.ndarray, targets: np.ndarray) -> float | None:
        """The share of right answers in a batch, if the loss has such a thing."""
        return None

    def mass(self, targets: np.ndarray) -> float:
        """How much a batch counts in a mean over batches."""
        return targets.size


LossLike: TypeAlias = str | Callable[[Value, Value], Value]


@dataclass(frozen=True, eq=False)
class CrossEntropyLoss(Loss):
    """For class numbers: one for each sample, or for each pixel.

    It takes logits, with the classes on axis 1. If the model ends in a softmax, it takes what goes
    into that.

    Parameters
    ----------
    weight : sequence of float, optional
        One for each class. The loss is the weighted mean.
    label_smoothing : float
        The share of each target that is spread evenly over all classes.
    """

    weight: Sequence[float] | None = None
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        require_number("label_smoothing", self.label_smoothing, 0, 1, "[]")
        if self.weight is not None:
            object.__setattr__(self, "weight", _weights("weight", self.weight))

    def check(self, targets: np.ndarray, output_shape: Shape) -> None:
        if len(output_shape) < 2 or (classes := output_shape[1]) < 2:
            raise ShapeError(
                f"cross-entropy needs a score for each of two or more classes, but the output's "
                f'shape is {output_shape}; for a single score use loss="binary_cross_entropy"'
            )
        if targets.shape != (expected := output_shape[:1] + output_shape[2:]):
            raise ShapeError(f"expected labels of shape {expected}, got {targets.shape}")
        if targets.dtype.kind not in "iub":
            raise DtypeError(f"labels must be whole class numbers, not {targets.dtype}")
        for label in _extremes(targets):
            if not 0 <= label < classes:
                raise ShapeError(
                    f"label {label} is out of range for a model with {classes} classes"
                )

    def __call__(self, output: Value, targets: Value) -> Value:
        classes, smoothing = output.shape[1], self.label_smoothing
        chosen = ops.equal(targets[:, None], _along_classes("", range(classes), output))
        shares = chosen * (1 - smoothing) + smoothing / classes if smoothing else chosen
        terms = ops.log_softmax(logits_of(output), 1) * shares
        if self.weight is None:
            return terms.sum() * (-1 / targets.size)
        weight = _along_classes("weight", self.weight, output)
        return -(terms * weight).sum() / (chosen * weight).sum()

    def accuracy(self, scores: np.ndarray, targets: np.ndarray) -> float:
        return float(np.mean(scores.argmax(1) == targets))

    def mass(self, targets: np.ndarray) -> float:
        return targets.size if self.weight is None else float(np.take(self.weight, targets).sum())


class _Elementwise(Loss):
    """A loss with one target for each output. A lone channel's axis may be left out."""

    def check(self, targets: np.ndarray, output_shape: Shape) -> None:
        if targets.shape != output_shape != (*targets.shape[:1], 1, *targets.shape[1:]):
            raise ShapeError(f"expected targets of shape {output_shape}, got {targets.shape}")


@dataclass(frozen=True, eq=False)
class BinaryCrossEntropyLoss(_Elementwise):
    """For independent yes-or-no outputs, with targets from 0 to 1.

    It takes logits. If the model ends in a sigmoid, it takes what goes into that.

    Parameters
    ----------
    pos_weight : sequence of float, optional
        For each output channel, how much a yes counts against a no.
    """

    pos_weight: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.pos_weight is not None:
            object.__setattr__(self, "pos_weight", _weights("pos_weight", self.pos_weight))

    def check(self, targets: np.ndarray, output_shape: Shape) -> None:
        super().check(targets, output_shape)
        for target in _extremes(targets):
            if not 0 <= target <= 1:
                raise ShapeError(f"target {target} is out of binary cross-entropy's range, 0 to 1")

    def scores(self, output: Value) -> Value:
        if output.ndim > 1 and logits_of(output) is not output:
            raise ModelError('the model ends in a softmax, which needs loss="cross_entropy"')
        inner = output
        while isinstance(inner.op, Reshape):
            inner = inner.inputs[0]
        return inner.inputs[0].reshape(output.shape) if inner.op == SIGMOID else output

    def __call__(self, output: Value, targets: Value) -> Value:
        logits, yes = self.scores(output), targets.reshape(output.shape)
        no, tail = 1 - yes, ops.log(ops.exp(-abs(logits)) + 1)
        if self.pos_weight is not None:
            yes = yes * _along_classes("pos_weight", self.pos_weight, output)
        costs = [ops.maximum(wrong, 0) + tail for wrong in (-logits, logits)]
        return (yes * costs[0] + no * costs[1]).mean()

    def accuracy(self, scores: np.ndarray, targets: np.ndarray) -> float:
        return float(np.mean((scores.ravel() > 0) == (targets.ravel() > 0.5)))


class MSELoss(_Elementwise):
    """The mean squared error."""

    def __call__(self, output: Value, targets: Value) -> Value:
        return ((output - targets.reshape(output.shape)) ** 2).mean()


class L1Loss(_Elementwise):
    """The mean absolute error."""

    def __call__(self, output: Value, targets: Value) -> Value:
        return abs(output - targets.reshape(output.shape)).mean()


@dataclass(frozen=True, eq=False)
class _FunctionLoss(Loss):
    function: Callable[[Value, Value], Value]

    def __call__(self, output: Value, targets: Value) -> Value:
        result = self.function(output, targets)
        if not isinstance(result, Value):
            raise DtypeError(f"a loss function must return a traced value, not {result!r}")
        return result.mean() if result.ndim else result


_NAMED: dict[str, type[Loss]] = {
    "cross_entropy": CrossEntropyLoss,
    "binary_cross_entropy": BinaryCrossEntropyLoss,
    "mse": MSELoss,
    "l1": L1Loss,
}


def as_loss(loss: LossLike) -> Loss:
    """Take a loss, its name, or a function of the traced output and targets."""
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, str) and loss in _NAMED:
        return _NAMED[loss]()
    if callable(loss) and not isinstance(loss, type):
        return _FunctionLoss(loss)
    raise SettingError(
        f"unknown loss {loss!r}: give one of {', '.join(_NAMED)}, a Loss object or a function"
    )


def _extremes(array: np.ndarray) -> tuple[float, float]:
    """On a batch's few labels this is several times quicker than `min` and `max`."""
    return array.item(array.argmin()), array.item(array.argmax())


def _weights(name: str, given: Sequence[float]) -> tuple[float, ...]:
    weights = np.ravel(given).tolist()
    for weight in weights:
        require_number(f"each {name}", weight)
    if not any(weights):
        raise SettingError(f"{name} needs a number above zero, got {weights}")
    return tuple(weights)


def _along_classes(name: str, numbers: Sequence[float], output: Value) -> np.ndarray:
    if len(numbers) != (classes := output.shape[1] if output.ndim > 1 else 1):
        raise ShapeError(f"{name} has {len(numbers)} numbers, but the model has {classes} classes")
    return np.reshape(numbers, (-1, *[1] * (output.ndim - 2)))
