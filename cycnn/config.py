"""A description of this installation, for bug reports and benchmarks."""

import platform

import numpy as np

from cycnn import kernels
from cycnn.kernels.cpu import has_openmp
from cycnn.kernels.threads import get_num_threads


def show_config() -> None:
    """Print the version, the instruction set in use and the number of threads."""
    from cycnn import __version__

    print(f"cycnn {__version__}, Python {platform.python_version()}, NumPy {np.__version__}")
    print(f"instruction set: {kernels.isa()} (this CPU runs {', '.join(kernels.available_isas())})")
    print(f"threads: {get_num_threads()}" if has_openmp else "threads: 1 (built without OpenMP)")
