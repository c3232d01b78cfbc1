"""ONNX Runtime: a peer, and the source of the right answers."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime as ort

from benchmarks.sizes import ever_new

ort.set_default_logger_severity(3)  # Errors only: it warns of every unused weight.


def _session(path: Path, threads: int) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def new_sizes(path: Path, x: np.ndarray, threads: int) -> Callable[[], list[np.ndarray]]:
    session, inputs = _session(path, threads), ever_new(x)
    name = session.get_inputs()[0].name
    return lambda: session.run(None, {name: next(inputs)})


def inference(path: Path, x: np.ndarray, threads: int) -> Callable[[], list[np.ndarray]]:
    session = _session(path, threads)
    feed = {session.get_inputs()[0].name: x}
    names = [output.name for output in session.get_outputs()]
    return lambda: session.run(names, feed)


def reference(path: Path, x: np.ndarray) -> Callable[[], list[np.ndarray]]:
    """Run the graph as written, a picture at a time, so as to share no shortcut with a peer."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name

    def run() -> list[np.ndarray]:
        answers = [session.run(None, {name: picture[None]}) for picture in x]
        return [np.stack(parts) for parts in zip(*answers, strict=True)]

    return run
