"""Inputs whose size changes at every call."""

import itertools
from collections.abc import Iterator

import numpy as np


def ever_new(x: np.ndarray) -> Iterator[np.ndarray]:
    """Give `x`, then views of its values at more sizes than a cache holds, of about its area."""
    *lead, height, width = x.shape
    changes = sorted(range(-height // 2, width // 2), key=abs)
    shapes = [(*lead, height + change, width - change) for change in changes]
    return itertools.cycle([np.ndarray(shape, x.dtype, x) for shape in shapes])
