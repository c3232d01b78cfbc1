"""Output beside a progress bar, which is shown on a terminal only."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from threading import Thread
from typing import Self

from cycnn.cli.terminal import report


class Progress:
    """Writes results and problems without tearing the bar.

    `count` gives the total. It runs beside the work, so that a slow disk delays no result.
    """

    def __init__(self, count: Callable[[], int]) -> None:
        self._bar = None
        self._shares_terminal = sys.stdout.isatty()
        if sys.stderr.isatty():
            from tqdm import tqdm

            bar = self._bar = tqdm(unit=" pictures", leave=False, file=sys.stderr)
            Thread(target=lambda: setattr(bar, "total", count()), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, steps: int, text: str, problems: list[Exception]) -> None:
        """Count `steps` as done, with `text` to standard output and `problems` to the other."""
        bar = self._bar
        if bar is not None:
            bar.update(steps)
        in_the_way = problems or self._shares_terminal
        with bar.external_write_mode() if bar is not None and in_the_way else nullcontext():
            sys.stdout.write(text)
            sys.stdout.flush()
            for problem in problems:
                report(problem)
