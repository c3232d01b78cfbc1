"""Optimisers. An update is a few graph nodes, fused into one pass over each parameter."""

from cycnn.optim.optimizers import SGD, Adam, AdamW, Optimizer
from cycnn.optim.schedules import CosineSchedule, OneCycleSchedule, Schedule, StepSchedule

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "CosineSchedule",
    "OneCycleSchedule",
    "Optimizer",
    "Schedule",
    "StepSchedule",
]
