"""The package's own random numbers, which leave NumPy's global state alone."""

import numpy as np

_generator: "np.random.Generator | None" = None


def manual_seed(seed: int) -> None:
    """Seed initial weights, dropout, shuffling and augmentation."""
    global _generator
    _generator = np.random.default_rng(seed)


def generator() -> "np.random.Generator":
    global _generator
    if _generator is None:  # importing numpy.random is slow, and inference never needs it
        _generator = np.random.default_rng()
    return _generator


def new_seed() -> np.ndarray:
    """The seed input of one training call."""
    return generator().bit_generator.random_raw(1)
