"""MNN, through its session interface."""

import subprocess
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import MNN
import numpy as np
import onnx

from benchmarks import cache

# The `mnnconvert` command reports usage. The function under it does not.
CONVERTER = "import sys, _tools; _tools.mnnconvert(sys.argv)"


def _convert(path: Path) -> Path:
    def fill(folder: Path) -> None:
        arguments = ["-f", "ONNX", "--modelFile", str(path), "--MNNModel", "model.mnn"]
        command = [sys.executable, "-c", CONVERTER, *arguments]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        if not (folder / "model.mnn").exists():
            raise RuntimeError("MNN's converter wrote no model")

    key = f"mnn {metadata.version('mnn')}".encode() + path.read_bytes()
    return cache.folder(key, fill) / "model.mnn"


def _wrap(array: np.ndarray) -> MNN.Tensor:
    return MNN.Tensor(array.shape, MNN.Halide_Type_Float, array, MNN.Tensor_DimensionType_Caffe)


def inference(path: Path, x: np.ndarray, threads: int) -> Callable[[], list[np.ndarray]]:
    net = MNN.Interpreter(str(_convert(path)))
    session = net.createSession({"backend": "CPU", "numThread": threads, "precision": "high"})
    source, host_source = net.getSessionInput(session), _wrap(x)
    outputs = [net.getSessionOutput(session, value.name) for value in onnx.load(path).graph.output]
    hosts = [_wrap(np.zeros(output.getShape(), np.float32)) for output in outputs]

    def run() -> list[np.ndarray]:
        source.copyFrom(host_source)
        net.runSession(session)
        for output, host in zip(outputs, hosts, strict=True):
            output.copyToHostTensor(host)
        return [host.getNumpyData() for host in hosts]

    return run
