"""The answer for one picture."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass(slots=True, eq=False)
class Prediction:
    """The answer for one picture.

    Attributes
    ----------
    file : str or None
        The picture's path, or None if it was bytes or an array.
    label : str
        The most probable class.
    probability : float
        That class's probability.
    probabilities : ndarray, shape (classes,)
        Every class's probability, in the order of `labels`.
    labels : tuple of str
    """

    file: str | None
    label: str
    probability: float
    probabilities: NDArray[np.float32] = field(repr=False)
    labels: tuple[str, ...] = field(repr=False)

    def top(self, k: int = 5) -> list[tuple[str, float]]:
        """List the `k` most probable classes as (label, probability), the most probable first."""
        if k < 1:
            raise ValueError(f"k must be at least 1, got {k}")
        if k == 1:
            return [(self.label, self.probability)]
        order = np.argsort(-self.probabilities, kind="stable")[:k]
        return [(self.labels[index], float(self.probabilities[index])) for index in order]
