"""Several cycnn processes that share two cores."""

import multiprocessing
import os
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

import cycnn


def _serve(pipe: Connection, path: Path, x: np.ndarray, threads: int | None) -> None:
    if threads:
        cycnn.set_num_threads(threads)
    model = cycnn.load(path)
    while True:
        for _ in range(pipe.recv()):
            y = model(x)
        pipe.send(y)


def inference(
    path: Path, x: np.ndarray, calls: int, processes: int, threads: int | None
) -> Callable[[], list[np.ndarray]]:
    """Share out the calls evenly. The output is the answer that all of them gave."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    context, pipes = multiprocessing.get_context("spawn"), []
    for _ in range(processes):
        ours, theirs = context.Pipe()
        with theirs:
            context.Process(target=_serve, args=(theirs, path, x, threads), daemon=True).start()
        pipes.append(ours)

    def run() -> list[np.ndarray]:
        for pipe in pipes:
            pipe.send(calls // processes)
        first, *others = (pipe.recv() for pipe in pipes)
        if not all(np.array_equal(first, other) for other in others):
            raise RuntimeError("the processes gave different answers")
        return [first]

    return run
