"""What a contest found."""

import statistics
from dataclasses import dataclass, field
from typing import Any

from benchmarks.memory import Usage

OURS = "cycnn"
#: cycnn on other work, for the cases that compare it with itself.
BASELINE = "cycnn-baseline"


def family(engine: str) -> str:
    """Return the library of an engine, whose name may go on to give a setting."""
    return engine.partition("-")[0]


@dataclass
class Entry:
    """How one engine did in each round, or why it dropped out: a word, and the reason."""

    times: list[float] = field(default_factory=list)
    busy_cores: list[float] = field(default_factory=list)
    memory: Usage | None = None
    error: tuple[str, str] | None = None

    @property
    def time(self) -> float:
        return statistics.median(self.times)

    @property
    def cores(self) -> float:
        return statistics.median(self.busy_cores)


@dataclass
class Result:
    name: str
    threads: int | None
    entries: dict[str, Entry]
    facts: dict[str, Any] = field(default_factory=dict)  # whatever else its suite's tables need

    def finishers(self) -> dict[str, Entry]:
        return {name: entry for name, entry in self.entries.items() if entry.error is None}

    def peers(self) -> dict[str, Entry]:
        return {name: entry for name, entry in self.finishers().items() if family(name) != OURS}

    def fastest_peer(self) -> str | None:
        # By median: each round's own winner would be the luckiest of several, not the fastest.
        return min(self.peers(), key=lambda peer: self.entries[peer].time, default=None)

    def ratios(self, against: str | None = None) -> list[float]:
        """Return another engine's time over ours, round by round. By default the fastest peer's."""
        other, finishers = against or self.fastest_peer(), self.finishers()
        if other not in finishers or OURS not in finishers:
            return []
        pairs = zip(finishers[other].times, finishers[OURS].times, strict=True)
        return [theirs / ours for theirs, ours in pairs]

    def ratio(self, against: str | None = None) -> float | None:
        return statistics.median(ratios) if (ratios := self.ratios(against)) else None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Result":
        """Undo `dataclasses.asdict` and a trip through JSON."""
        result = cls(**fields | {"entries": {k: Entry(**v) for k, v in fields["entries"].items()}})
        for entry in result.entries.values():
            entry.memory = Usage(*entry.memory) if entry.memory else None
            entry.error = tuple(entry.error) if entry.error else None
        return result
