"""One training step as one plan: forward, loss, backward and update."""

import functools
import operator

import numpy as np

from cycnn.errors import CycnnError
from cycnn.graph import Input, Shape, constant, gradients, tracing
from cycnn.nn import Module
from cycnn.nn.calling import Signature, trace_module
from cycnn.nn.random import new_seed
from cycnn.ops.eager import as_input
from cycnn.optim import Optimizer
from cycnn.plan import Stage, compile_stages
from cycnn.training.losses import Loss

_NO_SEED = np.zeros(1, np.uint64)


class StepPlan:
    """Raises `plan.executable.Halted`, having changed nothing, if a loss or gradient is not finite."""

    def __init__(
        self,
        model: Module,
        optimizer: Optimizer,
        loss: Loss,
        signature: Signature,
        targets: np.ndarray,
    ) -> None:
        inputs, (output,), trace, _ = trace_module(model, signature, training=True)
        self.output_shape: Shape = output.shape
        loss.check(targets, output.shape)
        parameters = [parameter for parameter in model.parameters() if parameter.trainable]
        if not parameters:
            raise CycnnError("the model has no parameters to train: all are frozen, or it has none")
        wanted = Input(targets.shape, output.dtype)
        scalars = Input((len(optimizer.scalars()),), output.dtype)
        with tracing():
            value = loss(output, wanted)
            found = gradients({value: constant(1, value.dtype)}, parameters)
            norm = functools.reduce(operator.add, [(g * g).sum() for g in found])
            updates = optimizer.updates(dict(zip(parameters, found, strict=True)), norm, scalars)
            guard = value + norm
        inputs += [wanted, scalars, trace.seed]
        (self._run,) = compile_stages([Stage(inputs, [value], trace.updates | updates, guard)])
        self._dtypes, self._real = [x.dtype for x in inputs], output.dtype
        self._random = trace.draws > 0

    def __call__(self, arrays: list[np.ndarray], scalars: list[float]) -> float:
        """Step on the model's inputs followed by the targets, and return the loss before it."""
        seed = new_seed() if self._random else _NO_SEED
        numbers = np.array(scalars, self._real)
        return float(self._run(*map(as_input, arrays, self._dtypes), numbers, seed)[0])
