"""A whole Python command.

A child's peak memory starts from its parent's, so this module imports nothing large.
"""

import subprocess
import sys
from collections.abc import Callable


def module(*arguments: str) -> Callable[[], bytes]:
    """Run ``python -m`` with these arguments. The output is its standard output."""

    def run() -> bytes:
        done = subprocess.run([sys.executable, "-m", *arguments], capture_output=True)
        if done.returncode:
            last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise RuntimeError(f"exit status {done.returncode}: {last_line}")
        return done.stdout

    return run
