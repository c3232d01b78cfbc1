"""The process's memory: refusing a plan that cannot fit, and keeping what will be used again."""

import os
import resource
from functools import cache
from pathlib import Path

import numpy as np

from cycnn.errors import TooLargeError
from cycnn.kernels.threads import cgroup_numbers

_LARGEST_REUSED = 31 << 20  # glibc ignores anything from 32 MB up


@cache
def cgroup_limits(root: Path = Path("/")) -> list[int]:
    """The bytes that each of this process's control groups allows."""
    found = [
        *cgroup_numbers("", ["memory.max"], root),
        *cgroup_numbers("memory", ["memory.limit_in_bytes"], root),
    ]
    return [limit for numbers in found for limit in numbers]


def memory_at_hand() -> int:
    """The bytes that the machine, the container and the process's own limits allow."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *cgroup_limits()]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


def require_memory(size: int, largest: object) -> None:
    if size > memory_at_hand():
        raise TooLargeError(
            f"this needs {size / 1e9:,.1f} GB for values of shapes up to {largest}, but there are "
            f"only {memory_at_hand() / 1e9:,.1f} GB of memory: try a smaller batch or picture"
        )


def keep_freed(size: int) -> None:
    """Have blocks of up to this size reused, and not given back only to be faulted in again.

    glibc does that for those smaller than one it has seen freed. This one is never touched.
    """
    np.empty(min(size, _LARGEST_REUSED), np.uint8)
