"""The training loop."""

import numpy as np
from numpy.typing import ArrayLike

from cycnn.kernels.threads import get_num_threads
from cycnn.nn import Module
from cycnn.nn.calling import Plans, signature_of
from cycnn.optim import Optimizer
from cycnn.training.losses import CrossEntropyLoss
from cycnn.training.stepping import StepPlan


class Trainer:
    def __init__(self, model: Module, optimizer: Optimizer) -> None:
        self.model, self.optimizer, self.loss = model, optimizer, CrossEntropyLoss()
        self._plans = Plans()

    def step(self, x: ArrayLike, targets: ArrayLike) -> float:
        """Forward, loss, backward and update, in one native call. Returns the loss before it."""
        x, targets = np.asarray(x), np.asarray(targets)
        model, optimizer, loss = self.model, self.optimizer, self.loss
        self._plans.keep_current(model)
        settings = id(optimizer), optimizer.structure(), loss, get_num_threads()
        key = x.shape, x.dtype, targets.shape, settings
        plan = self._plans.get(key) or self._plans.add(
            key, StepPlan(model, optimizer, loss, signature_of(model, [x]), targets)
        )
        loss.check(targets, plan.output_shape)
        value: float = plan([x, targets], optimizer.scalars())
        optimizer.steps += 1
        return value
