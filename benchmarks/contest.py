"""Check several engines on one piece of work, then time them in alternating rounds."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.options import Options
from benchmarks.results import Entry, Result
from benchmarks.worker import EngineError, Job, Worker, run_once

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
    """One piece of work: each engine's job, and the job that gives the right answer.

    Where the engines' answers differ there is a reference for each, and with none, `check` has
    to judge an output alone.
    """

    name: str
    threads: int | None
    jobs: dict[str, Job]
    reference: Job | dict[str, Job] | None
    check: Callable[[Any, Any], None] = check_arrays
    rounds: int = 5
    seconds: float = 0.05  # an engine's turn
    facts: dict[str, Any] = field(default_factory=dict)


@contextmanager
def _recording_failure(entry: Entry) -> Iterator[None]:
    try:
        yield
    except EngineError as error:
        entry.error = error.args


class _Hall:
    """The worker processes, and the last right answer, which the next case may share."""

    def __init__(self) -> None:
        self.workers: dict[tuple[str, int | None], Worker] = {}
        self.answers: list[tuple[Job, Any]] = []

    def close(self) -> None:
        while self.workers:
            self.workers.popitem()[1].close()

    def _worker(self, name: str, case: Case) -> Worker:
        key = name, case.threads
        if key not in self.workers:
            self.workers[key] = Worker(case.threads, case.jobs[name].variables)
        return self.workers[key]

    def _answer(self, job: Job | None) -> Any:
        for known, answer in self.answers:
            if known is job:
                return answer
        try:
            self.answers = [(job, run_once(job))] if job else []
        except EngineError as error:
            raise EngineError("unchecked", f"the reference did not run: {error.args[1]}") from None
        return self.answers[0][1] if job else None

    def _start(self, case: Case, entries: dict[str, Entry]) -> None:
        """Prepare the engines, several at a time as this is not timed, and check their outputs."""
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            started = {n: pool.submit(self._worker(n, case).start, case.jobs[n]) for n in entries}
        for name, future in started.items():
            if case.jobs[name] is case.reference and not future.exception():
                self.answers = [(case.reference, future.result())]
        for name, future in started.items():
            job = case.reference[name] if isinstance(case.reference, dict) else case.reference
            with _recording_failure(entries[name]):
                case.check(future.result(), self._answer(job))

    def hold(self, case: Case, options: Options) -> Result:
        entries = {name: Entry() for name in case.jobs if options.wants(name)}
        result = Result(case.name, case.threads, entries, case.facts)
        self._start(case, entries)
        seconds = case.seconds if options.seconds is None else options.seconds
        for number in range(options.rounds or case.rounds):
            order = list(result.finishers())
            # Back and forth, so that a drift in the machine's speed favours nobody.
            for name in reversed(order) if number % 2 else order:
                with _recording_failure(entries[name]):
                    time, cores = self._worker(name, case).time(seconds)
                    entries[name].times.append(time)
                    entries[name].busy_cores.append(cores)
        for name, entry in result.finishers().items():
            with _recording_failure(entry):
                entry.memory = self._worker(name, case).memory()
        for name in entries.keys() - result.finishers():
            self.workers.pop((name, case.threads)).close()
        return result


def hold(cases: Iterable[Case], options: Options, reuse: bool = False) -> Iterator[Result]:
    """Run each case among the chosen engines.

    With `reuse`, an engine keeps its process from case to case. That saves the time of its
    imports, but its peak memory then means nothing.
    """
    with closing(_Hall()) as hall:
        for case in cases:
            if any(map(options.wants, case.jobs)):
                yield hall.hold(case, options)
            if not reuse:
                hall.close()
