"""cycnn, through its public interface."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import cycnn
from benchmarks.networks import Network, seeded
from cycnn import kernels, nn, ops


def describe() -> Callable[[], str]:
    return kernels.isa


def inference(path: Path, x: np.ndarray, threads: int) -> Callable[[], Sequence[np.ndarray]]:
    cycnn.set_num_threads(threads)
    model = cycnn.load(path)
    if isinstance(model(x), tuple):
        return lambda: model(x)
    return lambda: [model(x)]


def gemm(a: np.ndarray, b: np.ndarray, threads: int) -> Callable[[], list[np.ndarray]]:
    cycnn.set_num_threads(threads)
    return lambda: [ops.gemm(a, b)]


def training(network: Network, threads: int) -> Callable[[], list[float]]:
    from cycnn import optim

    cycnn.set_num_threads(threads)
    model = nn.Sequential(*network.layers(nn))
    model.load_state_dict(seeded(model.state_dict()))
    trainer = cycnn.Trainer(model, optim.Adam(lr=1e-3))
    x, labels = network.data()
    return lambda: [trainer.step(x, next(labels))]
