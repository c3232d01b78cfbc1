"""Results as Markdown."""

import os
import platform
import statistics
import textwrap
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

from benchmarks.contest import Entry, Result
from benchmarks.memory import Usage
from benchmarks.worker import EngineError, Job, run_once

LIBRARIES = [
    "cycnn",
    "numpy",
    "onnxruntime",
    "openvino",
    "ncnn",
    "pnnx",
    "mnn",
    "opencv-python-headless",
    "torch",
]


def describe(module: str) -> str:
    """Return what an engine says of the kernels that it picked here."""
    try:
        return run_once(Job(module, "describe"))
    except EngineError as error:
        return error.args[0]


def _cpu() -> str:
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    info = {key.strip(): value.strip() for key, _, value in (s.partition(":") for s in lines)}
    # A virtual machine's CPU name may not tell the generation. These numbers do, on x86 and Arm.
    keys = ("cpu family", "model", "CPU implementer", "CPU part")
    numbers = ", ".join(f"{key} {info[key]}" for key in keys if key in info)
    return f"{info.get('model name', platform.machine())} ({numbers})"


def _version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "not installed"


def heading() -> None:
    versions = ", ".join(f"{library} {_version(library)}" for library in LIBRARIES)
    print(f"# {_cpu()}, {len(os.sched_getaffinity(0))} cores\n")
    print(f"- cycnn's instruction set: {describe('cycnn')}")
    print(f"- Python {platform.python_version()}, {versions}")
    print("- Times are medians. The ratio is the fastest peer's time over cycnn's in the same")
    print("  round: the median, then the range. Above 1, cycnn is faster.\n", flush=True)


def section(title: str, text: str) -> None:
    print(f"## {title}\n\n{text}\n", flush=True)


def _table(results: Sequence[Result], headers: list[str], cells: list[list[str]]) -> None:
    rows = [["case", "threads", *headers]]
    rows += [[r.name, str(r.threads or "all"), *c] for r, c in zip(results, cells, strict=True)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    for row in rows:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")
    print(flush=True)


def _cells(result: Result, show: Callable[[Entry], str]) -> list[str]:
    return [
        entry.error.args[0] if entry.error else show(entry) for entry in result.entries.values()
    ]


def _duration(entry: Entry) -> str:
    seconds = statistics.median(entry.times)
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.4g} {unit}"


def _verdict(result: Result) -> list[str]:
    ratio = "-"
    if ratios := result.ratios():
        ratio = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    return [result.fastest_peer() or "-", ratio]


def _notes(result: Result) -> list[str]:
    notes = []
    if result.unchecked:
        notes.append(f"outputs UNCHECKED, as the reference did not run: {result.unchecked}")
    for name, entry in result.entries.items():
        if entry.error:
            notes.append(f"{name} {entry.error.args[0]}: {entry.error.args[1]}")
    return [textwrap.shorten(f"- {result.name}, {note}", 240) for note in notes]


def times(results: Sequence[Result]) -> None:
    """Print each engine's time, and the reason for every gap."""
    headers = [*results[0].entries, "fastest peer", "ratio"]
    _table(results, headers, [_cells(r, _duration) + _verdict(r) for r in results])
    if notes := dict.fromkeys(note for result in results for note in _notes(result)):
        print(*notes, "", sep="\n", flush=True)


def memory(results: Sequence[Result], caption: str, pick: Callable[[Usage], list[int]]) -> None:
    """Print the figures that `pick` takes from each engine's memory use."""

    def show(entry: Entry) -> str:
        assert entry.memory is not None
        return " / ".join(f"{size / 1e6:.1f}" for size in pick(entry.memory))

    print(f"{caption}\n")
    _table(results, list(results[0].entries), [_cells(result, show) for result in results])
