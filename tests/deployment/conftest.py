import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import cycnn


@pytest.fixture
def script(tmp_path):
    """Run code in a new process with default settings, and give what it printed."""

    def run(code, status=0, **settings):
        (tmp_path / "script.py").write_text(dedent(code))
        own = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "GOMP_"))}
        done = subprocess.run(
            [sys.executable, "script.py"],
            cwd=tmp_path,
            env=own | {"PYTHONPATH": str(Path(cycnn.__file__).parents[1])} | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    return run
