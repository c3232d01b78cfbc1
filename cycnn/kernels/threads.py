"""How many threads a call uses."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import index
from pathlib import Path

from cycnn.kernels.cpu import openmp_thread_limit

MAX_THREADS = 1024


def cgroup_quota(root: Path = Path("/")) -> float:
    """The cores that this process's control groups allow, which its affinity mask does not show."""
    groups = [""]
    with suppress(OSError):
        groups += [line.split(":", 2)[2] for line in _words(root / "proc/self/cgroup", "\n")]
    quota = math.inf
    for group in {g for name in groups for g in (Path(name.strip("/")), *Path(name[1:]).parents)}:
        for folder, files in (
            ("", ["cpu.max"]),
            ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]),
        ):
            with suppress(OSError, ValueError):  # absent, unreadable, or "max"
                place = root / "sys/fs/cgroup" / folder / group
                time, period = (int(word) for file in files for word in _words(place / file, " "))
                quota = min(quota, time / period) if time > 0 else quota
    return quota


def _words(path: Path, separator: str) -> list[str]:
    return [word for word in path.read_text().split(separator) if word]


def default_threads() -> int:
    """``OMP_NUM_THREADS``, or else the cores that the affinity mask and the quota leave."""
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return min(int(asked), MAX_THREADS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, int(min(cores or 1, cgroup_quota())))


class _Local(threading.local):
    single = False


_local = _Local()
_threads = default_threads()
_initial_limit = openmp_thread_limit()


def get_num_threads() -> int:
    """The number of threads that a call from this thread may use, for decoding too."""
    if _local.single:
        return 1
    limit = openmp_thread_limit()  # threadpoolctl lowers this
    return _threads if limit == _initial_limit else min(_threads, limit)


def set_num_threads(count: int) -> None:
    """Set the number of threads for the whole process. Results do not depend on it."""
    global _threads
    if not 1 <= index(count) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    _threads = index(count)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Make this thread's calls start no others, for workers that each have a core."""
    before, _local.single = _local.single, True
    try:
        yield
    finally:
        _local.single = before
