from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

def describe(
    arguments: Iterable[Any],
    arrays: list[np.ndarray],
    describe_other: Callable[[Any, list[np.ndarray]], Hashable],
) -> Hashable: ...
def as_input(array: np.ndarray, dtype: np.dtype) -> np.ndarray: ...
def run_into_new(
    run_steps: Callable[..., bool],
    steps: int,
    workspace: np.ndarray,
    inputs: Iterable[np.ndarray],
    types: list[np.dtype],
    layouts: list[tuple[tuple[int, ...], np.dtype, int]],
) -> tuple[list[np.ndarray], bool]: ...
