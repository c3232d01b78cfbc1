"""Refusing a plan that cannot fit, before anything is allocated for it."""

import os
import resource
from functools import cache
from pathlib import Path

from cycnn.errors import TooLargeError
from cycnn.kernels.threads import cgroup_numbers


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
