"""NumPy's BLAS."""

from collections.abc import Callable

import numpy as np
import threadpoolctl


def describe() -> Callable[[], str]:
    return lambda: ", ".join(
        f"{pool['internal_api']} {pool['version']}, {pool.get('architecture', 'unnamed')} kernel"
        for pool in threadpoolctl.threadpool_info()
        if pool["user_api"] == "blas"
    )


def gemm(a: np.ndarray, b: np.ndarray, threads: int) -> Callable[[], list[np.ndarray]]:
    threadpoolctl.threadpool_limits(threads)
    return lambda: [np.matmul(a, b)]
