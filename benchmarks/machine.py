"""The CPU and the libraries that a run measured."""

import os
import platform
from importlib import metadata
from pathlib import Path

from benchmarks.report import title
from benchmarks.worker import Job, run_once

LIBRARIES = ["numpy", "onnxruntime", "openvino", "ncnn", "mnn", "opencv-python-headless", "torch"]


def _cpu() -> str:
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    info = {key.strip(): value.strip() for key, _, value in (s.partition(":") for s in lines)}
    # A virtual machine's CPU name may not tell the generation. These numbers do, on x86 and Arm.
    keys = ("cpu family", "model", "CPU implementer", "CPU part")
    details = [f"{key} {info[key]}" for key in keys if key in info]
    details += ["in a virtual machine"] * ("hypervisor" in info.get("flags", ""))
    return f"{info.get('model name', platform.machine())} ({', '.join(details)})"


def _version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "not installed"


def describe() -> dict[str, str]:
    libraries = ", ".join(f"{title(library)} {_version(library)}" for library in LIBRARIES)
    return {
        "CPU": f"{_cpu()}, {len(os.sched_getaffinity(0))} cores",
        "cycnn": run_once(Job("cycnn", "describe")),
        "libraries": f"Python {platform.python_version()}, {libraries}",
        "NumPy's BLAS": run_once(Job("numpy", "describe")),
    }
