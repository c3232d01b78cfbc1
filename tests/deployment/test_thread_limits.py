"""How many threads run, and what they do between calls."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cycnn
from cycnn.kernels import cpu

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, affinity and libgomp")


@pytest.mark.parametrize(
    ("environment", "setting", "limit", "inside", "after"),
    [(3, "", 1, 1, 3), (3, "", 5, 3, 3), (1, 4, 1, 1, 4), (2, 4, 2, 2, 4), (2, 4, 3, 3, 4)],
)
def test_threadpoolctl_limits_are_obeyed(script, environment, setting, limit, inside, after):
    pytest.importorskip("threadpoolctl")
    code = f"""
    import cycnn
    {setting and f"cycnn.set_num_threads({setting})"}
    from threadpoolctl import threadpool_limits
    with threadpool_limits({limit}, "openmp"):
        print(cycnn.get_num_threads())
    print(cycnn.get_num_threads())
    """
    assert script(code, OMP_NUM_THREADS=str(environment)) == f"{inside}\n{after}\n"


@pytest.mark.skipif(not cpu.has_openmp, reason="needs OpenMP")
def test_a_limit_from_before_the_import_holds_until_it_is_overruled(script):
    pytest.importorskip("threadpoolctl")
    code = f"""
    import ctypes, threadpoolctl
    ctypes.CDLL({cpu.__file__!r})  # as when another library has loaded OpenMP
    threadpoolctl.threadpool_limits(1)
    import cycnn
    print(cycnn.get_num_threads())
    cycnn.set_num_threads(2)
    print(cycnn.get_num_threads())
    """
    assert script(code, OMP_NUM_THREADS="3") == "1\n2\n"


@linux
def test_the_affinity_mask_sets_the_default(script):
    code = f"""
    import os
    os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])
    import cycnn
    print(cycnn.get_num_threads())
    """
    assert script(code) == "1\n"


@linux
@pytest.mark.parametrize(
    "setting", ["cycnn.set_num_threads(1)", "import threadpoolctl as t; t.threadpool_limits(1)"]
)
def test_one_thread_starts_no_other_even_to_decode(script, setting):
    code = f"""
    import os
    import cv2, numpy as np
    import cycnn

    {setting}
    faces, picture = cycnn.Classifier.load(), np.zeros((2000, 2000, 3), np.uint8)
    grey = cycnn.Classifier(cycnn.nn.Flatten(), preprocess=cycnn.vision.Recipe((1, 2), grey=True))
    before = set(os.listdir("/proc/self/task"))
    for classifier in (faces, grey):
        for _ in classifier.stream([picture] * 3):
            print(set(os.listdir("/proc/self/task")) - before)
        classifier.model_input(picture)
        print(set(os.listdir("/proc/self/task")) - before)
    """
    assert script(code, OMP_NUM_THREADS="2", OPENCV_FOR_THREADS_NUM="2") == "set()\n" * 8


@linux
@pytest.mark.parametrize(("policy", "spins"), [({}, 10_000), ({"OMP_WAIT_POLICY": "passive"}, 0)])
def test_idle_workers_soon_sleep_unless_the_user_says_otherwise(script, policy, spins):
    code = "import cycnn, os; assert 'GOMP_SPINCOUNT' not in os.environ"
    assert f"GOMP_SPINCOUNT = '{spins}'" in script(code, OMP_DISPLAY_ENV="verbose", **policy)


def test_a_call_lets_other_python_threads_run(request):
    layer, x = cycnn.nn.Conv2d(64, 64, 7), np.ones((1, 64, 64, 64), np.float32)
    layer(x)
    interval, started, seen = sys.getswitchinterval(), threading.Event(), threading.Event()
    request.addfinalizer(lambda: sys.setswitchinterval(interval))
    sys.setswitchinterval(1000)  # so that only a call that gives up the GIL lets this thread on

    def call_until_seen():
        started.set()
        return any(layer(x) is not None and seen.is_set() for _ in range(2000))

    with ThreadPoolExecutor(1) as pool:
        caller = pool.submit(call_until_seen)
        started.wait()
        seen.set()
        assert caller.result()


@linux
@pytest.mark.skipif(not cpu.has_openmp or cycnn.get_num_threads() < 2, reason="needs two cores")
def test_a_worker_leaves_the_callers_core(script):
    code = """
    import os, time, numpy as np, cycnn
    cycnn.set_num_threads(2)
    x, cores = np.ones(10**6, np.float32), os.sched_getaffinity(0)
    before = set(os.listdir("/proc/self/task"))
    cycnn.ops.tanh(x)
    (worker,) = map(int, set(os.listdir("/proc/self/task")) - before)
    shared = {min(cores)}
    os.sched_setaffinity(worker, shared)
    deadline = time.monotonic() + 60
    while os.sched_getaffinity(worker) == shared and time.monotonic() < deadline:
        os.sched_setaffinity(0, shared)
        os.sched_setaffinity(0, cores)
        cycnn.ops.tanh(x)
    print(os.sched_getaffinity(worker) == cores - shared, os.sched_getaffinity(0) == cores)
    """
    assert script(code) == "True True\n"
