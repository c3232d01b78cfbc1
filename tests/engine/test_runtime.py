"""Threads, imports, quotas and the step runner's checks."""

import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from small_networks import face_network, pictures

import cycnn
from cycnn import kernels, nn, ops
from cycnn.errors import TooLargeError
from cycnn.kernels import threads
from cycnn.nn.calling import trace_module
from cycnn.plan import compile_graph, memory, new_workspace


def run_python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        cwd=Path(cycnn.__file__).parents[1],
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.mark.parametrize("count", [1, 2])
def test_eight_python_threads_share_a_model(rng, count):
    cycnn.set_num_threads(count)
    model, batches = face_network(), [pictures(rng, 1 + i % 3, 3, 128, 128) for i in range(8)]
    with ThreadPoolExecutor(8) as pool:  # the first calls race to plan, too
        results = list(pool.map(model, batches * 20))
    for got, wanted in zip(results, list(map(model, batches)) * 20, strict=True):
        assert_array_equal(got, wanted)


def test_only_numpy_loads_with_the_package():
    code = "import sys, cycnn, numpy; cycnn.ops.relu(numpy.ones(3)); print(*sys.modules)"
    loaded = set(run_python(code).stdout.split())
    assert "cycnn.ops" in loaded
    assert not loaded & {"cv2", "google.protobuf", "safetensors", "tqdm", "cycnn.onnx"}


def test_the_environment_chooses_the_instruction_set():
    code, slowest = "import cycnn; cycnn.show_config()", kernels.available_isas()[-1]
    assert f"instruction set: {slowest}" in run_python(code, CYCNN_ISA=slowest).stdout
    assert "CYCNN_ISA is 'mmx'" in run_python(code, CYCNN_ISA="mmx").stderr


def container(root, membership, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def version_1(quota, group=""):
    place = f"cpu/{group}cpu.cfs"
    return {f"{place}_quota_us": f"{quota}\n", f"{place}_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        (None, {}, math.inf),
        (None, {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/\n", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/\n", {"cpu.max": "nonsense"}, math.inf),
        ("0::/a/b\n", {"a/b/cpu.max": "50000 100000\n"}, 0.5),
        ("0::/a/b\n", {"a/b/cpu.max": "400000 100000\n", "a/cpu.max": "200000 100000\n"}, 2),
        ("0::/a\n", {"other/cpu.max": "100000 100000\n"}, math.inf),
        ("4:cpu,cpuacct:/docker/1\n", version_1(300000), 3),
        ("5:memory:/\n4:cpu,cpuacct:/job\n", version_1(200000, "job/"), 2),
        ("4:cpu,cpuacct:/\n", version_1(-1), math.inf),
    ],
)
def test_cgroup_quota(tmp_path, membership, files, cores):
    assert threads.cgroup_quota(container(tmp_path, membership, files)) == cores


@pytest.mark.parametrize(
    ("membership", "files", "limits"),
    [
        ("0::/\n", {"memory.max": "max\n"}, set()),
        ("0::/a/b\n", {"a/b/memory.max": "900\n", "a/memory.max": "500\n"}, {500, 900}),
        ("4:memory:/job\n", {"memory/job/memory.limit_in_bytes": "700\n"}, {700}),
    ],
)
def test_cgroup_memory(tmp_path, membership, files, limits):
    assert set(memory.cgroup_limits(container(tmp_path, membership, files))) == limits


@pytest.mark.parametrize(
    ("asked", "quota", "count"),
    [("", math.inf, 6), ("", 2.5, 2), ("", 0.1, 1), ("9", 2, 9), ("3,1", 2, 3), ("0", 2, 2)],
)
def test_default_thread_count(monkeypatch, asked, quota, count):
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(6), raising=False)
    monkeypatch.setattr(threads, "cgroup_quota", lambda: quota)
    assert threads.default_threads() == count


def test_setting_the_thread_count():
    cycnn.set_num_threads(3)
    with threads.single_threaded():
        assert cycnn.get_num_threads() == 1
    with pytest.raises(ValueError, match="not 0"):
        cycnn.set_num_threads(0)
    assert cycnn.get_num_threads() == 3


def test_the_runner_refuses_arrays_that_do_not_fit():
    layer, x, y = cycnn.nn.ReLU(), np.ones(100, np.float32), np.empty(100, np.float32)
    layer(x)
    (plan,) = (inference.forward for inference in layer._caller.plans.values())
    steps, room = len(plan.steps), new_workspace(plan.workspace_size + 1)
    assert plan.run_steps(0, steps, room, x, y)
    for arguments in [
        (0, steps, room, x[:99], y),
        (0, steps, room, x, y[:99]),
        (0, steps, room, x),
        (0, steps, room[:-2], x, y),
        (0, steps, room[1:], x, y),
        (0, steps + 1, room, x, y),
        (-1, steps, room, x, y),
    ]:
        with pytest.raises(ValueError, match="a kernel requires"):
            plan.run_steps(*arguments)
    with pytest.raises(ValueError, match="contiguous"):
        plan.run_steps(0, steps, room, x[::-1], y)
    y.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        plan.run_steps(0, steps, room, x, y)


def test_a_plan_larger_than_the_memory_is_refused_with_its_size():
    with pytest.raises(TooLargeError, match=r"GB .*1048576, 1048576"):
        ops.broadcast_to(np.ones(1, np.float32), (2**20, 2**20))


@pytest.mark.parametrize("side", [14, 28, 33])
def test_two_threads_get_near_equal_shares_of_a_layer(side):
    cycnn.set_num_threads(2)
    model = nn.Sequential(nn.Conv2d(8, 64, 1), nn.ReLU(), nn.Conv2d(64, 96, 1), nn.AvgPool2d(3))
    traced = trace_module(model, [((1, 8, side, side), np.dtype("float32"))])
    *_, step = (s for s in compile_graph(traced.inputs, traced.outputs).steps if s.kernel == "Conv")
    (_, _, pixels), splits = step.arguments[-2:]
    blocks = -(-(side**2) // pixels)
    assert -(-blocks * splits // 2) * pixels / splits <= 0.56 * side**2
