import numpy as np
import pytest

import cycnn
from cycnn import kernels
from cycnn.graph.value import aligned_empty
from cycnn.kernels.calls import run_into_new
from cycnn.plan import compiler, executable


def poisoned(array):
    array.reshape(-1).view(np.uint8)[:] = 0xFF  # NaN at either precision
    return array


@pytest.fixture(autouse=True)
def nan_filled_memory(monkeypatch):
    """Workspaces, packed weights and outputs start as NaN, so reading unwritten memory shows."""

    def run_into_poison(run_steps, steps, workspace, inputs, types, layouts):
        def run(*arguments):
            for output in arguments[3 + len(types) :]:
                poisoned(output)
            return run_steps(*arguments)

        return run_into_new(run, steps, workspace, inputs, types, layouts)

    for module in (executable, compiler):
        monkeypatch.setattr(module, "aligned_empty", lambda *spec: poisoned(aligned_empty(*spec)))
    monkeypatch.setattr(executable, "run_into_new", run_into_poison)
    executable.idle_workspaces.clear()


@pytest.fixture(autouse=True)
def seeded_and_single_threaded():
    before = cycnn.get_num_threads()
    cycnn.manual_seed(0)
    cycnn.set_num_threads(1)
    yield
    cycnn.set_num_threads(before)


@pytest.fixture(params=kernels.available_isas())
def isa(request, monkeypatch):
    """Plans made meanwhile use this instruction set. Eager operators keep their older plans."""
    monkeypatch.setattr(kernels, "_isa", request.param)
    kernels.build_for.cache_clear()
    yield request.param
    kernels.build_for.cache_clear()


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def lanes(isa, dtype):
    return kernels.build_for(dtype).lanes
