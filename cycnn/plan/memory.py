"""Refusing a plan that cannot fit, before anything is allocated for it."""

import os
import resource
from contextlib import suppress
from functools import cache
from pathlib import Path

from cycnn.errors import TooLargeError


@cache
def memory_at_hand() -> int:
    """The bytes that the machine, the container and the process's own limit allow."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for file in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # absent, unreadable, or "max"
            limits.append(int(Path("/sys/fs/cgroup", file).read_text()))
    return min(limit for limit in limits if limit > 0)


def require_memory(size: int, largest: object) -> None:
    if size > memory_at_hand():
        raise TooLargeError(
            f"this needs {size / 1e9:,.1f} GB for values of shapes up to {largest}, but there are "
            f"only {memory_at_hand() / 1e9:,.1f} GB of memory: try a smaller batch or picture"
        )
