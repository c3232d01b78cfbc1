"""A whole Python command.

A child's peak memory starts from its parent's, so this module imports nothing large.
"""

import os
import subprocess
import sys
from collections.abc import Callable

from benchmarks import cache


def python(*arguments: str) -> Callable[[], bytes]:
    """Run Python with these arguments. The output is its standard output."""
    # The first run compiles bytecode for the rest, as installing a package does.
    env = dict(os.environ, PYTHONPYCACHEPREFIX=str(cache.HOME / "bytecode"))
    env.pop("PYTHONDONTWRITEBYTECODE", None)

    def run() -> bytes:
        done = subprocess.run([sys.executable, *arguments], capture_output=True, env=env)
        if done.returncode:
            last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise RuntimeError(f"exit status {done.returncode}: {last_line}")
        return done.stdout

    return run
