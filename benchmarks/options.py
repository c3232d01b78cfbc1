"""What the user asked for."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.results import family


@dataclass(frozen=True)
class Options:
    """The command line's options, and the data folder. `--help` describes them."""

    only: list[str]
    engines: list[str]
    threads: list[int]
    rounds: int | None
    seconds: float | None
    seed: int
    model: list[Path]
    shape: list[int] | None
    batch: int
    pictures: int
    data: Path | None

    def wants(self, engine: str) -> bool:
        return not self.engines or engine in self.engines or family(engine) in self.engines
