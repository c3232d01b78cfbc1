"""OpenCV's dnn module."""

from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import onnx


def inference(path: Path, x: np.ndarray, threads: int) -> Callable[[], Sequence[np.ndarray]]:
    cv2.setNumThreads(threads)
    net = cv2.dnn.readNetFromONNX(str(path))
    names = [output.name for output in onnx.load(path).graph.output]

    def run() -> Sequence[np.ndarray]:
        net.setInput(x)
        return net.forward(names)

    return run
