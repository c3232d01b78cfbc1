"""One matrix product, packing included."""

import numpy as np

from benchmarks import contest, report
from benchmarks.options import Options
from benchmarks.worker import Job

ENGINES = ("cycnn", "numpy")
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


def _case(name: str, threads: int) -> contest.Case:
    m, k, n = SHAPES[name]
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, dtype=np.float32) for shape in ((m, k), (k, n)))
    jobs = {engine: Job(engine, "gemm", (a, b, threads)) for engine in ENGINES}
    return contest.Case(name, threads, jobs, reference=jobs["numpy"])


def run(names: list[str], options: Options) -> list[contest.Result]:
    report.section("Matrix product", f"MxKxN, float32. NumPy's BLAS: {report.describe('numpy')}.")
    results = [contest.hold(_case(name, n), options) for name in names for n in options.threads]
    report.times(results)
    return results
