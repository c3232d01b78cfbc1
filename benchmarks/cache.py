"""Generated and converted models, kept between runs, outside the repository."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cycnn-benchmarks"


def folder(key: bytes, fill: Callable[[Path], object]) -> Path:
    """Return the folder for `key`, which `fill` writes into the first time."""
    target = HOME / hashlib.sha256(key).hexdigest()[:20]
    if not target.exists():
        HOME.mkdir(parents=True, exist_ok=True)
        # Moved into place whole, so that an interrupted conversion is never reused.
        with tempfile.TemporaryDirectory(dir=HOME) as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            fill(draft)
            draft.rename(target)
    return target
