"""OpenVINO."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import openvino


def inference(path: Path, x: np.ndarray, threads: int) -> Callable[[], Sequence[np.ndarray]]:
    config = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # The default is bfloat16 where the CPU has it.
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
    return lambda: request.infer(x, share_inputs=True, share_outputs=True).to_tuple()
