"""Learning-rate schedules. Each gives the share of the optimiser's `lr` that a step uses."""

import math
from dataclasses import KW_ONLY, dataclass

from cycnn.errors import SettingError
from cycnn.optim.settings import require_count, require_number


@dataclass(frozen=True)
class Schedule:
    """The base of schedules. A subclass defines `factor`.

    Parameters
    ----------
    steps : int, optional
        Its length. By default it spans each call of `Trainer.fit`.
    """

    steps: int | None = None

    def __post_init__(self) -> None:
        if self.steps is not None:
            require_count("steps", self.steps)

    def at(self, step: int, span: range | None) -> float:
        """The factor after `step` updates, given the steps of the present `fit`, if any."""
        if self.steps is not None:
            return self.factor(step, self.steps)
        if span is None:
            raise SettingError(
                f"{type(self).__name__} needs steps=, unless fit is given data of a known length"
            )
        return self.factor(step - span.start, len(span))

    def factor(self, step: int, steps: int) -> float:
        """The share of `lr` after `step` of `steps` updates."""
        raise NotImplementedError


def _glide(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * min(progress, 1))) / 2


@dataclass(frozen=True)
class CosineSchedule(Schedule):
    """Half a cosine, from `lr` down to ``lr * final``, where it stays."""

    _: KW_ONLY
    final: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("final", self.final, 0, 1, "[]")

    def factor(self, step: int, steps: int) -> float:
        return _glide(1, self.final, step / steps)


@dataclass(frozen=True)
class StepSchedule(Schedule):
    """Multiplies the rate by `gamma` after every `steps` updates, or after each third of a fit."""

    _: KW_ONLY
    gamma: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("gamma", self.gamma, 0, 1, "(]")

    def factor(self, step: int, steps: int) -> float:
        return self.gamma ** (step // (self.steps or math.ceil(steps / 3)))


@dataclass(frozen=True)
class OneCycleSchedule(Schedule):
    """Rises from ``lr / 25`` to `lr` over the `warmup` share of the steps, then falls to near zero.

    These are the rates of PyTorch's ``OneCycleLR``. Momentum is not cycled.
    """

    _: KW_ONLY
    warmup: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("warmup", self.warmup, 0, 1)

    def factor(self, step: int, steps: int) -> float:
        peak = max(self.warmup * steps - 1, 0)
        if step < peak:
            return _glide(1 / 25, 1, step / peak)
        return _glide(1, 1 / 25e4, (step - peak) / max(steps - 1 - peak, 1))
