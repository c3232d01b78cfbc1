"""Standard error, and Ctrl-C."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

from cycnn.text import printable


def report(problem: object) -> None:
    """Write one line to standard error."""
    print(f"cycnn: {printable(str(problem))}", file=sys.stderr)


@contextmanager
def quiet_codecs() -> Iterator[None]:
    """Drop what C libraries write to standard error, and keep what Python writes.

    libpng and libjpeg print warnings that name no file, and have no switch for it.
    """
    with (
        open(os.dup(2), "w", buffering=1, errors="backslashreplace") as kept,
        open(os.devnull, "wb") as nowhere,
        redirect_stderr(kept),
    ):
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), 2)


@contextmanager
def ending_at_ctrl_c() -> Iterator[None]:
    """Let the signal end the process. Python's handler would wait for a large picture's decoder."""
    if threading.current_thread() is not threading.main_thread() or (
        signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
