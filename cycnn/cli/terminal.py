"""Standard error, and keeping untrusted names from controlling the terminal."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

# Controls, line separators, direction overrides, and the stand-ins for undecodable bytes.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters as backslash escapes."""
    return text if text.isprintable() else _UNSAFE.sub(lambda m: ascii(m[0])[1:-1], text)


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
