"""How many threads a call uses."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from operator import index
from pathlib import Path

from cycnn.errors import SettingError
from cycnn.kernels import cpu
from cycnn.kernels.cpu import openmp_thread_limit

MAX_THREADS = 1024


def cgroup_numbers(controller: str, files: list[str], root: Path) -> Iterator[list[int]]:
    """The numbers in some files of each control group that holds this process and has them."""
    names = [""]
    with suppress(OSError):
        names += [line.split(":", 2)[2] for line in _words(root / "proc/self/cgroup", "\n")]
    for group in {g for name in names for g in (Path(name.strip("/")), *Path(name[1:]).parents)}:
        place = root / "sys/fs/cgroup" / controller / group
        with suppress(OSError, ValueError):  # absent, unreadable, or "max"
            yield [int(word) for file in files for word in _words(place / file, " ")]


def _words(path: Path, separator: str) -> list[str]:
    return [word for word in path.read_text().split(separator) if word]


def cgroup_quota(root: Path = Path("/")) -> float:
    """The cores that this process's control groups allow, which its affinity mask does not show."""
    found = [
        *cgroup_numbers("", ["cpu.max"], root),
        *cgroup_numbers("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], root),
    ]
    return min((n[0] / n[1] for n in found if len(n) == 2 and min(n) > 0), default=math.inf)


def _asked() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(asked) if asked.isdecimal() else 0


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads() -> int:
    """``OMP_NUM_THREADS``, or else the cores that the affinity mask and the quota leave."""
    return min(_asked(), MAX_THREADS) or max(1, int(min(_cores(), cgroup_quota())))


class _Local(threading.local):
    single = False
    #: OpenMP's limit when this thread last called `set_num_threads`, which has the last word.
    overruled = 0


_local = _Local()
_threads = default_threads()
_openmp_default = _asked() or _cores()  # not read from OpenMP, where a limit may be in force


def get_num_threads() -> int:
    """The number of threads that a call from this thread may use, for decoding too."""
    if _local.single:
        return 1
    limit = openmp_thread_limit()  # threadpoolctl lowers this
    if limit >= _threads or limit in (_openmp_default, _local.overruled):
        return _threads
    return limit


def set_num_threads(count: int) -> None:
    """Set the number of threads for the whole process. Results do not depend on it."""
    global _threads
    if not 1 <= index(count) <= MAX_THREADS:
        raise SettingError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    _threads, _local.overruled = index(count), openmp_thread_limit()
    if _threads > min(_openmp_default, _local.overruled):
        _register_with_threadpoolctl()


@cache
def _register_with_threadpoolctl() -> None:
    """Hear of its limits directly, as one equal to OpenMP's own would leave no trace there."""
    try:
        from threadpoolctl import LibController, register  # type: ignore[import-untyped]
    except ImportError:
        return

    class Controller(LibController):  # type: ignore[misc]
        user_api, internal_api = "openmp", "cycnn"
        filename_prefixes, check_symbols = (Path(cpu.__file__).name.lower(),), ("PyInit_cpu",)

        def get_num_threads(self) -> int:
            return _threads

        def set_num_threads(self, count: int) -> None:
            global _threads
            _threads = min(max(count, 1), MAX_THREADS)

        def get_version(self) -> None:
            return None

    register(Controller)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Make this thread's calls start no others, for workers that each have a core."""
    before, _local.single = _local.single, True
    try:
        yield
    finally:
        _local.single = before
