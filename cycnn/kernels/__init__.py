"""The compiled kernels, and the choice among their builds."""

import os
import platform
from functools import cache
from importlib import import_module
from types import ModuleType

import numpy as np

# Idle libgomp workers spin for milliseconds by default. It reads this once, as it loads.
_user_set_policy = {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys()
if not _user_set_policy:
    os.environ["GOMP_SPINCOUNT"] = "10000"
try:
    from cycnn.kernels import cpu
finally:
    if not _user_set_policy:
        del os.environ["GOMP_SPINCOUNT"]

# A child that inherits a pool of workers waits for them for ever.
os.register_at_fork(before=cpu.retire_workers)


def available_isas() -> list[str]:
    """The instruction sets that this CPU runs, the fastest first."""
    if platform.machine() in ("aarch64", "arm64"):
        return ["neon"]
    runs = {"avx512": cpu.runs_avx512, "avx2": cpu.runs_avx2, "sse2": True}
    return [name for name in runs if runs[name]]


def _choose_isa() -> str:
    available = available_isas()
    chosen = os.environ.get("CYCNN_ISA") or available[0]
    if chosen not in available:
        raise ImportError(f"CYCNN_ISA is {chosen!r}, but this CPU runs {', '.join(available)}")
    return chosen


_isa = _choose_isa()


def isa() -> str:
    """The instruction set in use: the fastest, unless ``CYCNN_ISA`` named another at import."""
    return _isa


@cache
def build_for(dtype: np.dtype) -> ModuleType:
    """The kernels for float64 if that is asked for, and otherwise those for float32."""
    return import_module(f"{__name__}.{_isa}_float{64 if dtype == np.float64 else 32}")
