"""What training measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from cycnn.display import Table, new_figure
from cycnn.files import StrPath

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Evaluation(NamedTuple):
    """The mean loss, and the share of right answers if the loss is a cross-entropy."""

    loss: float
    accuracy: float | None


@dataclass(repr=False)
class History(Table):
    """One number for each finished epoch. A list stays empty if it was not measured.

    It prints as a table.

    Attributes
    ----------
    loss : list of float
        The mean training loss.
    val_loss, val_accuracy : list of float
    lr : list of float
        The learning rate at the epoch's start.
    """

    loss: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)
    val_accuracy: list[float] = field(default_factory=list)
    lr: list[float] = field(default_factory=list)
    _columns: ClassVar = dict.fromkeys(["epoch", "loss", "val_loss", "val_accuracy", "lr"], ">")

    @property
    def epochs(self) -> int:
        """How many epochs are finished."""
        return len(self.loss)

    @property
    def best_epoch(self) -> int:
        """The first epoch with the lowest validation loss, counting from 1; 0 if there is none."""
        finite = [(loss, n) for n, loss in enumerate(self.val_loss, 1) if math.isfinite(loss)]
        return min(finite, default=(0, 0))[1]

    def record(self, loss: float, lr: float, validation: Evaluation | None) -> None:
        """Add an epoch."""
        self.loss.append(loss)
        self.lr.append(lr)
        if validation is not None:
            self.val_loss.append(validation.loss)
            if validation.accuracy is not None:
                self.val_accuracy.append(validation.accuracy)

    def latest(self) -> str:
        """The last epoch's figures, as one line."""
        parts = [f"loss {x:.4f}" for x in self.loss[-1:]]
        parts += [f"validation loss {x:.4f}" for x in self.val_loss[-1:]]
        return ", ".join(parts + [f"accuracy {x:.2%}" for x in self.val_accuracy[-1:]])

    def plot(self, path: StrPath | None = None) -> "Figure":
        """Draw the losses and the accuracy on a Matplotlib figure, and save it if given a path."""
        panels = {"loss": {"training": self.loss, "validation": self.val_loss}}
        if self.val_accuracy:
            panels["accuracy"] = {"training": [], "validation": self.val_accuracy}
        figure = new_figure(4.5 * len(panels), 3.2)
        for place, (quantity, curves) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(1, len(panels), place, xlabel="epoch", ylabel=quantity)
            for colour, (name, values) in enumerate(curves.items()):
                if values:
                    axes.plot(range(1, len(values) + 1), values, f"C{colour}o-", label=name)
                    axes.legend()
            axes.locator_params("x", integer=True, min_n_ticks=1)
        if path is not None:
            figure.savefig(path)
        return figure

    def _cells(self) -> list[Sequence[str]]:
        lists = self.loss, self.val_loss, self.val_accuracy, self.lr
        columns = list(zip(lists, (".4f", ".4f", ".2%", ".3g"), strict=True))

        def row(title: str, epoch: int) -> Sequence[str]:
            return [title, *(format(xs[epoch - 1], form) if xs else "" for xs, form in columns)]

        chosen = self.best_epoch or self.epochs
        title = f"{'best' if self.best_epoch else 'last'}: {chosen}" if chosen else "none"
        return [*(row(str(n), n) for n in range(1, self.epochs + 1)), row(title, chosen)]
