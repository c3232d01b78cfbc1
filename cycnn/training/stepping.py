"""One training step as one plan: forward, loss, backward and update. And its like for scoring."""

import functools
import math
import operator

import numpy as np

from cycnn.errors import CycnnError, ModelError, NotFiniteError, ShapeError
from cycnn.graph import Input, Shape, constant, gradients, topological, tracing
from cycnn.nn import Module
from cycnn.nn.calling import signature_of, trace_module
from cycnn.nn.random import new_seed
from cycnn.ops.eager import input_dtype
from cycnn.optim import Optimizer
from cycnn.plan import Stage, compile_graph, compile_stages
from cycnn.plan.executable import Halted
from cycnn.training.losses import Loss

_NO_SEED = np.zeros(1, np.uint64)


def check_lengths(x: np.ndarray, targets: np.ndarray) -> None:
    """Refuse samples and targets that do not pair up."""
    if not x.ndim or not targets.ndim:
        raise ShapeError(f"samples and targets need a batch axis, got {x.shape}, {targets.shape}")
    if len(x) != len(targets):
        raise ShapeError(f"there are {len(x)} samples but {len(targets)} targets")
    if not x.size or not targets.size:
        raise ShapeError(f"there are no samples: the shapes are {x.shape} and {targets.shape}")


class LossGraph:
    """A model and its loss, traced for batches like a given one."""

    def __init__(
        self, model: Module, loss: Loss, x: np.ndarray, targets: np.ndarray, training: bool
    ) -> None:
        check_lengths(x, targets)
        inputs, outputs, self.trace, _ = trace_module(model, signature_of(model, [x]), training)
        if len(outputs) != 1:
            raise ModelError(f"a Trainer needs a model with one output, not {len(outputs)}")
        (output,) = outputs
        input_dtype(targets, output.dtype)  # refuses text and objects
        loss.check(targets, output.shape)
        self.inputs = [*inputs, Input(targets.shape, output.dtype)]
        with tracing():
            self.value, self.scores = loss(output, self.inputs[1]), loss.scores(output)


class _Plan:
    def __init__(self, graph: LossGraph, loss: Loss) -> None:
        self._loss, self._real = loss, graph.inputs[1].dtype
        self._output_shape: Shape = graph.scores.shape


class StepPlan(_Plan):
    """Updates a model from a batch, and returns the loss before it."""

    def __init__(
        self, model: Module, optimizer: Optimizer, loss: Loss, x: np.ndarray, targets: np.ndarray
    ) -> None:
        graph = LossGraph(model, loss, x, targets, training=True)
        super().__init__(graph, loss)
        used = set(topological([graph.value]))  # weight decay must not touch the others
        parameters = [p for p in model.parameters() if p.trainable and p in used]
        if not parameters:
            raise CycnnError("the model has no parameters to train: all are frozen, or it has none")
        optimizer.check()  # a setting may have been assigned since it was made
        value, trace = graph.value, graph.trace
        self._optimizer, self._parameters = optimizer, parameters
        self._groups = optimizer.groups(parameters)
        scalars = Input(self._scalars().shape, self._real)
        with tracing():
            found = gradients({value: constant(1, value.dtype)}, parameters)
            norm = functools.reduce(operator.add, [(g * g).sum() for g in found])
            updates = optimizer.updates(dict(zip(parameters, found, strict=True)), norm, scalars)
            guard = value + norm
        inputs = [*graph.inputs, scalars, trace.seed]
        (self._plan,) = compile_stages([Stage(inputs, [value], trace.updates | updates, guard)])
        self._random = trace.draws > 0

    def is_current(self) -> bool:
        """Whether no other plan has trained a part of one of its groups."""
        count = self._optimizer.counts.get
        return all(len({*map(count, group)}) == 1 for group in self._groups)

    def _scalars(self) -> np.ndarray:
        counts, scalars = self._optimizer.counts, self._optimizer.scalars
        return np.array([scalars(counts[group[0]]) for group in self._groups], self._real)

    def __call__(self, x: np.ndarray, targets: np.ndarray) -> float:
        self._loss.check(targets, self._output_shape)
        optimizer, scalars = self._optimizer, self._scalars()
        seed = new_seed() if self._random else _NO_SEED
        try:
            (value,) = self._plan.run([x, targets, scalars, seed])
        except Halted as halt:
            lost = float(halt.outputs[0])
            cause = "a gradient is not finite" if math.isfinite(lost) else f"the loss is {lost}"
            raise NotFiniteError(
                f"step {optimizer.steps + 1}: {cause}, so the weights stay as they were before it; "
                "look for NaN in the data, or lower the learning rate"
            ) from None
        optimizer.steps += 1
        optimizer.counts.update(self._parameters)
        return float(value)


class ScorePlan(_Plan):
    """Gives a batch's loss and accuracy, outside training."""

    def __init__(self, model: Module, loss: Loss, x: np.ndarray, targets: np.ndarray) -> None:
        graph = LossGraph(model, loss, x, targets, training=False)
        super().__init__(graph, loss)
        self._plan = compile_graph(graph.inputs, [graph.value, graph.scores])

    def __call__(self, x: np.ndarray, targets: np.ndarray) -> tuple[float, float | None]:
        self._loss.check(targets, self._output_shape)
        value, scores = self._plan.run([x, targets])
        return float(value), self._loss.accuracy(scores, targets)
