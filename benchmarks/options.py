"""What the user asked for."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    """The command line's options, and the data folder. `--help` describes them."""

    only: list[str]
    engines: list[str]
    threads: list[int]
    rounds: int | None
    seconds: float
    model: list[Path]
    shape: list[int] | None
    batch: int
    pictures: int
    data: Path | None
