"""ncnn, on a model converted by pnnx."""

import shutil
import subprocess
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import ncnn
import numpy as np

from benchmarks import cache


def _convert(path: Path, shape: tuple[int, ...]) -> Path:
    pnnx = metadata.distribution("pnnx")

    def fill(folder: Path) -> None:
        shutil.copy(path, folder / "model.onnx")  # pnnx writes beside its input.
        program = str(pnnx.locate_file("pnnx/pnnx"))  # Importing the package would load PyTorch.
        command = [program, "model.onnx", f"inputshape={list(shape)}".replace(" ", ""), "fp16=0"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    return cache.folder(f"pnnx {pnnx.version}".encode() + path.read_bytes(), fill)


def inference(path: Path, x: np.ndarray, threads: int) -> Callable[[], list[np.ndarray]]:
    """Run a model of batch 1 on each picture in turn: ncnn's own batching is no faster."""
    folder = _convert(path, (1, *x.shape[1:]))
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_packed = net.opt.use_bf16_storage = False
    if net.load_param(str(folder / "model.ncnn.param")):
        raise RuntimeError("ncnn cannot load the graph that pnnx wrote")
    if net.load_model(str(folder / "model.ncnn.bin")):
        raise RuntimeError("ncnn cannot load the weights that pnnx wrote")
    names = sorted(net.output_names(), key=lambda name: int(name.removeprefix("out")))

    def run_one(picture: np.ndarray) -> list[np.ndarray]:
        extractor = net.create_extractor()
        extractor.input("in0", ncnn.Mat(picture))
        outputs = []
        for name in names:
            status, output = extractor.extract(name)
            if status:
                raise RuntimeError(f"ncnn returned {status} for {name}")
            outputs.append(np.asarray(output))
        return outputs

    if len(x) == 1:
        picture = x[0]
        return lambda: run_one(picture)
    return lambda: [np.stack(parts) for parts in zip(*map(run_one, x), strict=True)]
