"""One forward pass of an ONNX file, NumPy in and NumPy out."""

import textwrap
from collections.abc import Iterator

import numpy as np

from benchmarks import contest, floor, models, report
from benchmarks.options import Options
from benchmarks.results import OURS, Result
from benchmarks.worker import Job

ENGINES = ("cycnn", "onnxruntime", "openvino", "ncnn", "mnn", "opencv")


def names(options: Options) -> list[str]:
    return list(models.known(options) if options.only else models.given(options) or ["face"])


def reference(model: models.Model, x: np.ndarray) -> Job:
    return Job("onnxruntime", "reference", (models.static_copy(model), x))


def cases(name: str, model: models.Model, batch: int, options: Options) -> Iterator[contest.Case]:
    x = model.sample(batch)
    single, batched = models.static_copy(model), models.static_copy(model, batch)
    paths = dict.fromkeys(ENGINES, batched) | {"cycnn": model.path, "ncnn": single}
    answer = reference(model, x)
    for threads in options.threads:
        jobs = {engine: Job(engine, "inference", (paths[engine], x, threads)) for engine in ENGINES}
        yield contest.Case(name, threads, jobs, answer)


def run(names: list[str], options: Options) -> Iterator[Result]:
    known, peak = models.known(options), floor.peak(options)
    for name in names:
        facts = {"multiplies": floor.multiplies(known[name]) * options.batch, "peak": peak}
        for result in contest.hold(cases(name, known[name], options.batch, options), options):
            result.facts = facts
            yield result


def tables(results: list[Result]) -> dict[str, str]:
    rate, product = max(tuple(result.facts["peak"]) for result in results)

    def cells(result: Result) -> list[str]:
        least = result.facts["multiplies"] / (rate * result.threads)
        share = report.cell(result, OURS, lambda entry: f"{least / entry.time:.0%}")
        return [*report.versus(result), share if least else "-"]

    peak = f"The peak here is {2e-9 * rate:.0f} GFLOP/s a core, reached on {product}."
    return {
        "inference": report.by_threads(
            results, "network", ["fastest peer", "ratio", "floor"], cells
        ),
        "peak": textwrap.fill(peak, 100),
    }
