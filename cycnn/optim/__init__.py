"""Optimisers. An update is a few graph nodes, fused into one pass over each parameter."""

from cycnn.optim.optimizers import SGD, Adam, AdamW, Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]
