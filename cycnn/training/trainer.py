"""The training loop."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cycnn.errors import DtypeError, SettingError, ShapeError
from cycnn.files import StrPath
from cycnn.kernels.threads import get_num_threads
from cycnn.nn import Module
from cycnn.nn.calling import Plans
from cycnn.optim import Adam, Optimizer
from cycnn.optim.settings import require_count
from cycnn.training.batches import ArrayBatches, Batches, GivenBatches
from cycnn.training.checkpoints import FitState, read_checkpoint, require_place, write_checkpoint
from cycnn.training.folders import FolderBatches, PictureFolder
from cycnn.training.history import Evaluation, History
from cycnn.training.losses import Loss, LossLike, as_loss
from cycnn.training.stepping import ScorePlan, StepPlan

Data: TypeAlias = ArrayLike | Iterable[Any] | StrPath | PictureFolder


class Trainer:
    """Trains a model that has one input and one output.

    Parameters
    ----------
    model : Module
    optimizer : Optimizer, optional
        By default ``optim.Adam()``.
    loss : {"cross_entropy", "binary_cross_entropy", "mse", "l1"}, Loss or function
        A function takes the traced output and targets, and the mean of its result is the loss.

    Examples
    --------
    >>> x, labels = np.eye(4, dtype=np.float32), np.array([0, 1, 1, 0])
    >>> trainer = cycnn.Trainer(nn.Linear(4, 2), optim.Adam(lr=0.1))
    >>> trainer.fit(x, labels, epochs=20, validation=(x, labels)).val_accuracy[-1]
    1.0
    """

    def __init__(
        self, model: Module, optimizer: Optimizer | None = None, loss: LossLike = "cross_entropy"
    ) -> None:
        if not isinstance(model, Module) or not isinstance(optimizer, Optimizer | None):
            kinds = f"{type(model).__name__} and {type(optimizer).__name__}"
            raise DtypeError(f"a Trainer takes a Module and then an Optimizer, got {kinds}")
        self.model, self.optimizer, self._loss = model, optimizer or Adam(), as_loss(loss)
        self._plans, self._state = Plans(), FitState()

    @property
    def loss(self) -> Loss:
        """The loss. Assign anything that the constructor takes."""
        return self._loss

    @loss.setter
    def loss(self, loss: LossLike) -> None:
        self._loss = as_loss(loss)
        self._plans.clear()

    @property
    def history(self) -> History:
        """That of the last `fit`, even if it was interrupted."""
        return self._state.history

    def step(self, x: ArrayLike, targets: ArrayLike) -> float:
        """Forward, loss, backward and update, in one native call. Returns the loss before it.

        Raises
        ------
        NotFiniteError
            If the loss or a gradient is not finite. Nothing has changed then.
        """
        x, targets = np.asarray(x), np.asarray(targets)
        model, optimizer, plans = self.model, self.optimizer, self._plans
        plans.keep_current(model)
        settings = id(model), id(optimizer), optimizer.structure(), get_num_threads()
        key = x.shape, x.dtype, targets.shape, settings
        plan = plans.get(key)
        if plan is None or not plan.is_current():
            plan = plans.add(key, StepPlan(model, optimizer, self._loss, x, targets))
        return plan(x, targets)

    def fit(
        self,
        data: Data,
        targets: ArrayLike | None = None,
        *,
        epochs: int = 1,
        batch_size: int = 32,
        shuffle: bool = True,
        validation: Data | None = None,
        patience: int | None = None,
        checkpoint: StrPath | None = None,
        resume: bool = False,
        progress: bool | None = None,
        on_epoch: Callable[[History], object] | None = None,
    ) -> History:
        """Train for some epochs.

        Parameters
        ----------
        data, targets
            Arrays of samples and of targets; or, without `targets`, an iterable of such pairs, or a
            folder with a subfolder for each class (a path or a `PictureFolder`). A folder's labels
            and recipe are recorded in the model.
        epochs : int
        batch_size : int
        shuffle : bool
            These two apply to arrays and folders.
        validation : optional
            Measured after each epoch: a tuple of two arrays, an iterable of batches, or a folder.
        patience : int, optional
            Stop after this many epochs without a lower validation loss. Whether it stops early or
            not, the model ends with the weights of its best epoch.
        checkpoint : str or path, optional
            Written after each epoch.
        resume : bool
            Go on from `checkpoint` if it exists, up to `epochs` in all.
        progress : bool, optional
            Show a bar on standard error; by default, on a terminal or in a notebook.
        on_epoch : function, optional
            Called with the history after each epoch, in place of leaving the bar on the screen.

        Returns
        -------
        History
        """
        _check_options(epochs, (data, validation), patience, checkpoint, resume)
        batches = self._batches(data, targets, batch_size, shuffle, training=True)
        held = None if validation is None else self._batches(validation, None, batch_size)
        learner, judge = self._for(batches), self._for(held or batches)
        if resume and checkpoint is not None and os.path.exists(checkpoint):
            self.load_checkpoint(checkpoint)
            if self.history.epochs and bool(self.history.val_loss) != bool(held):
                raise SettingError(f"{checkpoint}: resume with validation only if it began with it")
        else:
            self._state = FitState()
        optimizer, state, history = self.optimizer, self._state, self.history
        if batches.length:
            first = optimizer.steps - history.epochs * batches.length
            optimizer.span = range(first, first + epochs * batches.length)
        try:
            while history.epochs < min(epochs, history.best_epoch + (patience or epochs)):
                title = f"epoch {history.epochs + 1}/{epochs}"
                with _bar(title, batches.length, progress, leave=on_epoch is None) as bar:
                    lr, loss = optimizer.rate(), learner._train(batches, bar)
                    history.record(loss, lr, judge._score(held) if held else None)
                    bar.set_postfix_str(history.latest())
                if patience and history.best_epoch == history.epochs:
                    state.best = self.model.state_dict()
                if checkpoint is not None:
                    self.save_checkpoint(checkpoint)
                if on_epoch is not None:
                    on_epoch(history)
        finally:
            optimizer.span = None
        if patience and state.best:
            self.model.load_state_dict(state.best)
        return history

    def evaluate(
        self, data: Data, targets: ArrayLike | None = None, *, batch_size: int = 32
    ) -> Evaluation:
        """The mean loss and the accuracy on anything that `fit` takes. It changes nothing."""
        batches = self._batches(data, targets, batch_size)
        return self._for(batches)._score(batches)

    def save_checkpoint(self, path: StrPath) -> None:
        """Atomically write the weights, the optimiser's and the random state, and the history."""
        write_checkpoint(path, self.model, self.optimizer, self._state)

    def load_checkpoint(self, path: StrPath) -> None:
        """Restore what `save_checkpoint` wrote. The optimiser keeps its own settings.

        Raises
        ------
        ModelError
            If the file is damaged, too new, or of another model or optimiser. Nothing changes then.
        """
        self._state = read_checkpoint(path, self.model, self.optimizer)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_plans": Plans()}

    def _batches(
        self, data: Any, targets: Any, size: int, shuffle: bool = False, training: bool = False
    ) -> Batches:
        if targets is not None:
            return ArrayBatches(self.model, self._loss, (data, targets), size, shuffle)
        if isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], tuple):
            return ArrayBatches(self.model, self._loss, data, size, shuffle)
        if isinstance(data, str | os.PathLike):
            data = PictureFolder(data)
        if isinstance(data, PictureFolder):
            return FolderBatches(self.model, data, size, shuffle, training)
        if isinstance(data, np.ndarray) or not np.iterable(data):
            raise DtypeError(
                "expected samples with their targets, an iterable of batches or a folder, "
                f"got only this {type(data).__name__}"
            )
        return GivenBatches(self.model, data)

    def _for(self, batches: Batches) -> "Trainer":
        """A trainer of the same weights that takes these batches."""
        same = batches.network is self.model
        return self if same else Trainer(batches.network, self.optimizer, self._loss)

    def _train(self, batches: Batches, bar: Any) -> float:
        total, samples = 0.0, 0
        with closing(batches.epoch(training=True)) as epoch:
            for x, targets in epoch:
                total, samples = total + self.step(x, targets) * len(x), samples + len(x)
                bar.set_postfix_str(f"loss {total / samples:.4f}", refresh=False)
                bar.update()
        if not samples:
            raise ShapeError("there are no batches to train on")
        return total / samples

    def _score(self, batches: Batches) -> Evaluation:
        model, plans, rows = self.model, self._plans, []
        plans.keep_current(model)
        with closing(batches.epoch(training=False)) as epoch:
            for x, y in epoch:
                key = x.shape, x.dtype, y.shape, id(model), get_num_threads()
                plan = plans.get(key) or plans.add(key, ScorePlan(model, self._loss, x, y))
                rows.append((*plan(x, y), self._loss.mass(y), y.size))
        if not rows:
            raise ShapeError("there are no batches to evaluate")
        losses, accuracies, masses, sizes = zip(*rows, strict=True)
        loss = sum(loss * mass for loss, mass in zip(losses, masses, strict=True) if mass)
        accuracy = None if None in accuracies else float(np.average(accuracies, weights=sizes))
        return Evaluation(loss / sum(masses) if any(masses) else np.nan, accuracy)


def _check_options(
    epochs: int,
    data: tuple[object, object],
    patience: int | None,
    checkpoint: StrPath | None,
    resume: bool,
) -> None:
    require_count("epochs", epochs)
    if epochs > 1 and any(isinstance(source, Iterator) for source in data):
        raise SettingError("an iterator lasts one epoch: for more, pass a list or another iterable")
    if patience is not None:
        require_count("patience", patience)
        if data[1] is None:
            raise SettingError("patience needs validation data")
    if checkpoint is not None:
        require_place(checkpoint)
    elif resume:
        raise SettingError("resume needs a checkpoint")


def _bar(title: str, length: int | None, show: bool | None, leave: bool) -> Any:
    from tqdm import tqdm

    if show is None:
        show = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(desc=title, total=length, unit="step", disable=not show, leave=leave)
