"""One matrix product, packing included."""

from collections.abc import Iterator

import numpy as np

from benchmarks import contest, report
from benchmarks.options import Options
from benchmarks.results import Result
from benchmarks.worker import Job

SHAPES = {
    f"{m}x{k}x{n}": (m, k, n)
    for m, k, n in [
        (512, 512, 512),
        (1024, 1024, 1024),
        (127, 255, 129),
        (1001, 503, 767),
        (4096, 64, 32),
        (32, 4096, 64),
        (8, 1024, 1000),
    ]
}


def names(options: Options) -> list[str]:
    return list(SHAPES)


def case(m: int, k: int, n: int, threads: int) -> contest.Case:
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, dtype=np.float32) for shape in ((m, k), (k, n)))
    jobs = {engine: Job(engine, "gemm", (a, b, threads)) for engine in ("cycnn", "numpy")}
    return contest.Case(f"{m}x{k}x{n}", threads, jobs, reference=jobs["numpy"])


def run(names: list[str], options: Options) -> Iterator[Result]:
    return contest.hold((case(*SHAPES[s], n) for s in names for n in options.threads), options)


def tables(results: list[Result]) -> dict[str, str]:
    return {"gemm": report.by_threads(results, "M x K x N", ["peer", "ratio"])}
