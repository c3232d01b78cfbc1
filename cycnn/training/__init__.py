"""Training: the `Trainer`, its losses, and its data."""

from cycnn.training.augmentation import Augmentation
from cycnn.training.folders import PictureFolder
from cycnn.training.history import Evaluation, History
from cycnn.training.losses import BinaryCrossEntropyLoss, CrossEntropyLoss, L1Loss, Loss, MSELoss
from cycnn.training.networks import small_network, with_new_head
from cycnn.training.trainer import Trainer

__all__ = [
    "Augmentation",
    "BinaryCrossEntropyLoss",
    "CrossEntropyLoss",
    "Evaluation",
    "History",
    "L1Loss",
    "Loss",
    "MSELoss",
    "PictureFolder",
    "Trainer",
    "small_network",
    "with_new_head",
]
