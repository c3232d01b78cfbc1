"""cycnn, through its public interface."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import cycnn
from benchmarks.layers import Layer
from benchmarks.networks import Network, seeded
from benchmarks.sizes import ever_new
from cycnn import kernels, nn, ops


def describe() -> Callable[[], str]:
    return lambda: f"{cycnn.__version__}, {kernels.isa()} kernels"


def inference(path: Path, x: np.ndarray, threads: int) -> Callable[[], Sequence[np.ndarray]]:
    cycnn.set_num_threads(threads)
    model = cycnn.load(path)
    if isinstance(model(x), tuple):
        return lambda: model(x)
    return lambda: [model(x)]


def new_sizes(path: Path, x: np.ndarray, threads: int) -> Callable[[], list[np.ndarray]]:
    cycnn.set_num_threads(threads)
    model, inputs = cycnn.load(path), ever_new(x)
    return lambda: [model(next(inputs))]


def paced(path: Path, x: np.ndarray, period: float) -> Callable[[], list[np.ndarray]]:
    """Answer at each tick of a clock and sleep in between, with the default threads."""
    model = cycnn.load(path)

    def run() -> list[np.ndarray]:
        y = model(x)
        time.sleep(period - time.monotonic() % period)
        return [y]

    return run


def gemm(a: np.ndarray, b: np.ndarray, threads: int) -> Callable[[], list[np.ndarray]]:
    cycnn.set_num_threads(threads)
    return lambda: [ops.gemm(a, b)]


def packed_product(a: np.ndarray, b: np.ndarray, threads: int) -> Callable[[], list[np.ndarray]]:
    cycnn.set_num_threads(threads)
    linear = nn.Linear(*b.shape, bias=False)
    linear.load_state_dict({"weight": b.T})
    return lambda: [linear(a)]


def training(network: Network, threads: int) -> Callable[[], list[float]]:
    from cycnn import optim

    cycnn.set_num_threads(threads)
    model = nn.Sequential(*network.layers(nn))
    model.load_state_dict(seeded(model.state_dict()))
    trainer = cycnn.Trainer(model, optim.Adam(lr=1e-3))
    x, labels = network.data()
    return lambda: [trainer.step(x, next(labels))]


def layer(spec: Layer, way: str, x: np.ndarray, threads: int) -> Callable[[], list[np.ndarray]]:
    cycnn.set_num_threads(threads)
    module = spec.build(nn).astype(x.dtype)
    module.load_state_dict(seeded(module.state_dict()))
    if way == "ops":
        function, operands = getattr(ops, spec.function), spec.bind(module.state_dict())
        return lambda: [function(x, *operands)]
    if way == "nn":
        return lambda: [module(x)]
    dy = spec.upstream(module.output_shape(x.shape))
    return lambda: [module(x, training=True), module.backward(dy), *module.gradients().values()]
