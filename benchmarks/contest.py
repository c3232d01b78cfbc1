"""Check several engines on one piece of work, then time them in alternating rounds."""

import statistics
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.memory import Usage
from benchmarks.options import Options
from benchmarks.worker import EngineError, Job, Worker, run_once

OURS = "cycnn"
ROUNDS = 7
TOLERANCE = 1e-3  # Of the largest value: room for large Winograd tiles, none for a wrong layer.
NOISE = 1e-6  # An approximated sigmoid is this far off, however small its result.


def check_arrays(outputs: list[np.ndarray], expected: list[np.ndarray]) -> None:
    """Compare values in order but not shapes, as some engines drop or add axes of size 1."""
    sizes, wanted = [np.size(y) for y in outputs], [np.size(y) for y in expected]
    if sizes != wanted:
        raise EngineError("wrong", f"outputs of {sizes} values, not {wanted}")
    for got, want in zip(outputs, expected, strict=True):
        error, largest = np.abs(np.ravel(got) - np.ravel(want)).max(), np.abs(want).max()
        if not error <= TOLERANCE * largest + NOISE:  # Written so that NaN fails.
            raise EngineError("wrong", f"off by {error:.2g}, where values reach {largest:.2g}")


@dataclass(frozen=True)
class Case:
    """One piece of work: each engine's job, and the job that gives the right answer."""

    name: str
    threads: int | None
    jobs: dict[str, Job]
    reference: Job
    check: Callable[[Any, Any], None] = check_arrays


@dataclass
class Entry:
    """How one engine did: a time for each round, or why it has none."""

    times: list[float] = field(default_factory=list)
    memory: Usage | None = None
    error: EngineError | None = None


@dataclass
class Result:
    name: str
    threads: int | None
    entries: dict[str, Entry]
    unchecked: str | None = None

    def finishers(self) -> dict[str, Entry]:
        return {name: entry for name, entry in self.entries.items() if entry.error is None}

    def fastest_peer(self) -> str | None:
        # By median: each round's own winner would be the luckiest of several, not the fastest.
        peers = self.finishers().keys() - {OURS}
        return min(peers, key=lambda p: statistics.median(self.entries[p].times), default=None)

    def ratios(self) -> list[float]:
        """Return the fastest peer's time over ours, round by round."""
        peer = self.fastest_peer()
        if peer is None or OURS not in self.finishers():
            return []
        pairs = zip(self.entries[peer].times, self.entries[OURS].times, strict=True)
        return [theirs / ours for theirs, ours in pairs]


@contextmanager
def _recording_failure(entry: Entry) -> Iterator[None]:
    try:
        yield
    except EngineError as error:
        entry.error = error


def _check(case: Case, outputs: dict[str, Any], result: Result) -> None:
    known = [output for name, output in outputs.items() if case.jobs[name] is case.reference]
    try:
        expected = known[0] if known else run_once(case.reference)
    except EngineError as error:
        result.unchecked = error.args[1]
        return
    for name, output in outputs.items():
        with _recording_failure(result.entries[name]):
            case.check(output, expected)


def hold(case: Case, options: Options) -> Result:
    """Run one contest among the chosen engines."""
    entries = {name: Entry() for name in case.jobs if name in options.engines}
    result = Result(case.name, case.threads, entries)
    with ExitStack() as stack:
        workers, outputs = {}, {}
        for name, entry in entries.items():
            workers[name] = stack.enter_context(
                closing(Worker(case.threads, case.jobs[name].variables))
            )
            with _recording_failure(entry):
                outputs[name] = workers[name].start(case.jobs[name])
        _check(case, outputs, result)
        for number in range(options.rounds or ROUNDS):
            order = list(result.finishers())
            # Back and forth, so that a drift in the machine's speed favours nobody.
            for name in reversed(order) if number % 2 else order:
                with _recording_failure(entries[name]):
                    entries[name].times.append(workers[name].time(options.seconds))
        for name, entry in result.finishers().items():
            with _recording_failure(entry):
                entry.memory = workers[name].memory()
    return result
