"""Results as text and as Markdown."""

import statistics
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from benchmarks.results import OURS, Entry, Result, family

Key = TypeVar("Key")
TITLES = {
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "mnn": "MNN",
    "opencv": "OpenCV",
    "numpy": "NumPy",
    "torch": "PyTorch",
    "plain": "the plain loop",
}


def title(engine: str) -> str:
    return TITLES.get(family(engine), family(engine))


def threads_text(threads: int | None) -> str:
    return "1 thread" if threads == 1 else f"{threads or 'default'} threads"


def duration(seconds: float) -> str:
    for scale, unit in ((1e6, "µs"), (1e3, "ms")):
        if (value := float(f"{seconds * scale:.3g}")) < 1000:
            return f"{value:g} {unit}"
    return f"{seconds:.3g} s"


def megabytes(size: float) -> str:
    return f"{size / 1e6:.0f} MB"


def is_loss(ratio: float) -> bool:
    """Tell whether a ratio is below 1 as it is printed."""
    return round(ratio, 2) < 1


def ratio_text(ratio: float | None) -> str:
    """Return a ratio, in bold if it is a loss."""
    if ratio is None:
        return "-"
    return f"**{ratio:.2f}x**" if is_loss(ratio) else f"{ratio:.2f}x"


def cell(
    result: Result,
    engine: str | None = OURS,
    show: Callable[[Entry], str] = lambda entry: duration(entry.time),
) -> str:
    """Return one of an engine's figures, or the word for why it has none."""
    if engine not in result.entries:
        return "-"
    entry = result.entries[engine]
    return entry.error[0] if entry.error else show(entry)


def versus(result: Result) -> list[str]:
    """Return our time, the fastest peer's time and name, and the ratio."""
    peer = result.fastest_peer()
    theirs = f"{cell(result, peer)} {title(peer)}" if peer else "-"
    return [cell(result), theirs, ratio_text(result.ratio())]


def peaks(result: Result, field: str) -> list[str]:
    """Return one field of our memory use, and the lowest among the peers."""
    theirs = [getattr(entry.memory, field) for entry in result.peers().values()]
    ours = cell(result, OURS, lambda entry: megabytes(getattr(entry.memory, field)))
    return [ours, megabytes(min(theirs)) if theirs else "-"]


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table, or nothing if it has no rows."""
    lines = [f"| {' | '.join(row)} |" for row in (headers, ["---"] * len(headers), *rows)]
    return "\n".join(lines) if len(lines) > 2 else ""


def grouped(results: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    groups: dict[Key, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups


def by_threads(
    results: Sequence[Result],
    subject: str,
    headers: Sequence[str] = ("fastest peer", "ratio"),
    cells: Callable[[Result], list[str]] = versus,
) -> str:
    """Return a table with a row for each case, and a set of columns for each thread count."""
    counts = grouped(results, lambda result: result.threads)
    top = [text for count in counts for text in (threads_text(count), *headers)]
    rows = grouped(results, lambda result: result.facts.get("label", result.name))
    body = [[name, *(text for r in row for text in cells(r))] for name, row in rows.items()]
    return f"{table([subject, *top], body)}\n\n{gaps(results)}".strip()


def listing(
    results: Sequence[Result], headers: Sequence[str], cells: Callable[[Result], list[str]]
) -> str:
    """Return a table with a row for each result."""
    return f"{table(headers, map(cells, results))}\n\n{gaps(results)}".strip()


def gaps(results: Iterable[Result]) -> str:
    """Say which engines dropped out, and where. The reasons stay out, as they may name files."""
    cases: dict[str, dict[str, None]] = {}
    for result in results:
        for engine, entry in result.entries.items():
            if entry.error:
                who = engine if "-" in engine else title(engine)
                cases.setdefault(f"{who} ({entry.error[0]})", {})[result.name] = None
    text = " ".join(
        f"No time for {who}: {', '.join(f'`{name}`' for name in names)}."
        for who, names in cases.items()
    )
    return textwrap.fill(text, 100, break_on_hyphens=False)


def summary(subject: str, groups: Mapping[str, Sequence[Result]]) -> str:
    """Return a table of each group's geometric mean, extremes and losses."""
    rows = []
    for name, results in groups.items():
        if ratios := [ratio for result in results if (ratio := result.ratio())]:
            figures = statistics.geometric_mean(ratios), min(ratios), max(ratios)
            losses = f"{sum(map(is_loss, ratios))} of {len(ratios)}"
            rows.append([name, *map(ratio_text, figures), losses])
    return table([subject, "geometric mean", "worst", "best", "slower than the peer"], rows)


def progress(result: Result) -> str:
    """Return every engine's time, the ratio with its range, and the reason for each gap."""
    line = f"- {result.name}, {threads_text(result.threads)}: "
    line += ", ".join(f"{engine} {cell(result, engine)}" for engine in result.entries)
    if ratios := result.ratios():
        line += f"; {ratio_text(result.ratio())} ({min(ratios):.2f} to {max(ratios):.2f})"
    errors = {engine: entry.error for engine, entry in result.entries.items() if entry.error}
    reasons = [f"  - {name}: {textwrap.shorten(why, 200)}" for name, (_, why) in errors.items()]
    return "\n".join([line, *reasons])
