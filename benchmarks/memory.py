"""This process's resident memory, in bytes."""

import resource
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    peak: int
    above_import: int
    largest_child: int


def _status(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return int(dict(line.split(":", 1) for line in lines)[field].split()[0]) * 1024


def resident() -> int:
    return _status("VmRSS")


def usage(after_import: int) -> Usage:
    # Not getrusage for our own peak: it starts from that of the process that launched us.
    peak = _status("VmHWM")
    child = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    return Usage(peak, peak - after_import, child)
