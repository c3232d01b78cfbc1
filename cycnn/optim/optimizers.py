"""SGD, Adam and AdamW, with PyTorch's formulas and defaults."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from cycnn import ops
from cycnn.errors import SettingError
from cycnn.graph import Parameter, Value
from cycnn.optim.schedules import Schedule
from cycnn.optim.settings import require_number


@dataclass
class Optimizer:
    """The settings and the state of an update rule.

    Parameters
    ----------
    lr : float
        The learning rate. It may be assigned between steps.
    weight_decay : float
    max_grad_norm : float, optional
        Gradients are scaled down so that their joint L2 norm is at most this.
    schedule : Schedule, optional
        Scales `lr` from step to step.
    """

    lr: float = 1e-3
    _: KW_ONLY
    weight_decay: float = 0.0
    max_grad_norm: float | None = None
    schedule: Schedule | None = None
    #: The steps that a schedule without a length of its own runs over. `Trainer.fit` sets it.
    span: range | None = field(default=None, init=False, repr=False)
    #: The number of updates made.
    steps: int = field(default=0, init=False, repr=False)
    #: Each parameter's running averages.
    state: dict[Parameter, list[Parameter]] = field(default_factory=dict, init=False, repr=False)
    #: The number of updates of each parameter, which is lower if it was frozen for some.
    counts: Counter[Parameter] = field(default_factory=Counter, init=False, repr=False)

    def __post_init__(self) -> None:
        self.check()

    def check(self) -> None:
        """Refuse settings that are out of range."""
        require_number("lr", self.lr)
        require_number("weight_decay", self.weight_decay)
        if self.max_grad_norm is not None:
            require_number("max_grad_norm", self.max_grad_norm, ends="()")
        if not isinstance(self.schedule, Schedule | None):
            raise SettingError(
                f"schedule must be one such as optim.CosineSchedule(), not {self.schedule!r}"
            )

    def rate(self) -> float:
        """The learning rate of the next step."""
        lr = self.lr * self.schedule.at(self.steps, self.span) if self.schedule else self.lr
        if not 0 <= lr < math.inf:  # an update is not guarded, so this would ruin the weights
            require_number("lr", lr)
        return lr

    def structure(self) -> tuple[object, ...]:
        """The settings that are built into a plan."""
        return type(self), self.weight_decay, self.max_grad_norm

    def groups(self, parameters: Iterable[Parameter]) -> list[list[Parameter]]:
        """The parameters that have had equally many updates, and so share their `scalars`."""
        groups: dict[int, list[Parameter]] = {}
        for parameter in parameters:
            groups.setdefault(self.counts[parameter], []).append(parameter)
        return list(groups.values())

    def scalars(self, count: int) -> list[float]:
        """The numbers that change from step to step, for parameters after `count` updates."""
        return [self.rate()]

    def updates(
        self, gradients: Mapping[Parameter, Value], squared_norm: Value, scalars: Value
    ) -> dict[Parameter, Value]:
        """New values for the parameters and for the state. `scalars` has a row for each group."""
        rows = {p: row for row, group in enumerate(self.groups(gradients)) for p in group}
        if self.max_grad_norm is not None:
            scale = ops.minimum(self.max_grad_norm / (ops.sqrt(squared_norm) + 1e-6), 1)
            gradients = {parameter: gradient * scale for parameter, gradient in gradients.items()}
        updates: dict[Parameter, Value] = {}
        for parameter, gradient in gradients.items():
            numbers = [scalars[rows[parameter], index] for index in range(scalars.shape[1])]
            updates |= self.update(parameter, gradient, numbers)
        return updates

    def update(
        self, weight: Parameter, gradient: Value, scalars: Sequence[Value]
    ) -> dict[Parameter, Value]:
        """New values for one parameter and for its averages."""
        raise NotImplementedError

    def averages(self, weight: Parameter, count: int) -> list[Parameter]:
        """A parameter's running averages, which start at zero."""
        kept = self.state.setdefault(weight, [])
        while len(kept) < count:
            kept.append(Parameter(np.zeros(weight.shape), buffer=True, dtype=weight.dtype))
        for average in kept:
            if average.dtype != weight.dtype:
                average.convert(weight.dtype)
        return kept[:count]

    def decayed(self, weight: Parameter, gradient: Value) -> Value:
        return gradient + weight * self.weight_decay if self.weight_decay else gradient


@dataclass
class SGD(Optimizer):
    """Stochastic gradient descent, with plain or Nesterov momentum."""

    momentum: float = 0.0
    _: KW_ONLY
    nesterov: bool = False

    def check(self) -> None:
        super().check()
        require_number("momentum", self.momentum, 0, 1)
        if self.nesterov and not self.momentum:
            raise SettingError("nesterov needs a momentum above zero")

    def structure(self) -> tuple[object, ...]:
        return *super().structure(), self.momentum, self.nesterov

    def update(
        self, weight: Parameter, gradient: Value, scalars: Sequence[Value]
    ) -> dict[Parameter, Value]:
        (lr,), gradient = scalars, self.decayed(weight, gradient)
        if not self.momentum:
            return {weight: weight - gradient * lr}
        (old,) = self.averages(weight, 1)
        velocity = old * self.momentum + gradient
        direction = velocity * self.momentum + gradient if self.nesterov else velocity
        return {old: velocity, weight: weight - direction * lr}


@dataclass
class Adam(Optimizer):
    """Adam. Weight decay is added to the gradient."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def check(self) -> None:
        super().check()
        if np.shape(self.betas) != (2,):
            raise SettingError(f"betas must be two numbers, not {self.betas!r}")
        for beta in self.betas:
            require_number("each of betas", beta, 0, 1)
        require_number("eps", self.eps, ends="()")

    def structure(self) -> tuple[object, ...]:
        return *super().structure(), *self.betas, self.eps

    def scalars(self, count: int) -> list[float]:
        # Both bias corrections move into the step size and epsilon, to leave one division.
        lr, step, (first, second) = self.rate(), count + 1, self.betas
        root = math.sqrt(1 - second**step)
        return [-lr * root / (1 - first**step), self.eps * root, 1 - lr * self.weight_decay]

    def update(
        self, weight: Parameter, gradient: Value, scalars: Sequence[Value]
    ) -> dict[Parameter, Value]:
        return self.step_from(weight, weight, self.decayed(weight, gradient), scalars)

    def step_from(
        self, start: Value, weight: Parameter, gradient: Value, scalars: Sequence[Value]
    ) -> dict[Parameter, Value]:
        (size, eps, _), (first, second) = scalars, self.betas
        old_mean, old_square = self.averages(weight, 2)
        mean = old_mean * first + gradient * (1 - first)
        square = old_square * second + gradient * (1 - second) * gradient
        moved = mean / (ops.sqrt(square) + eps) * size + start
        return {old_mean: mean, old_square: square, weight: moved}


@dataclass
class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly."""

    weight_decay: float = field(default=0.01, kw_only=True)

    def update(
        self, weight: Parameter, gradient: Value, scalars: Sequence[Value]
    ) -> dict[Parameter, Value]:
        return self.step_from(weight * scalars[2], weight, gradient, scalars)
