"""Training: losses, and the `Trainer`."""

from cycnn.training.trainer import Trainer

__all__ = ["Trainer"]
