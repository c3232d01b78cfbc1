"""Small models that several tests use."""

import numpy as np

from cycnn import nn, ops

#: The activations that need one argument alone. Each has its namesake in `reference`.
ACTIVATIONS = [name for name in ops.activations.__all__ if name not in ("clip", "prelu")]
#: The layers that need no settings.
PLAIN_LAYERS = [name for name in nn.functional.__all__ if "Pool" not in name]


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first = nn.Sequential(*conv_norm(width, width, padding=1), nn.ReLU())
        self.second = nn.Sequential(*conv_norm(width, width, padding=1))

    def forward(self, x):
        return ops.relu(x + self.second(self.first(x)))


def conv_norm(inputs, outputs, **settings):
    return nn.Conv2d(inputs, outputs, 3, **settings), nn.BatchNorm2d(outputs)


def face_network():
    """For 128x128 pictures. It gives logits."""
    return nn.Sequential(
        *(*conv_norm(3, 16, stride=2, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(*conv_norm(16, 32), nn.ReLU(), nn.MaxPool2d(2)),
        *(*conv_norm(32, 32, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(2048, 2)),
    )


def randomised(model, rng):
    """Move the vectors off 0 and 1, which hide faults in normalisation."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data = parameter.data + rng.uniform(-0.5, 0.5, parameter.shape)
    return model


def pictures(rng, *shape):
    return rng.standard_normal(shape, np.float32)
