"""One forward pass of an ONNX file, NumPy in and NumPy out."""

from collections.abc import Iterator

import numpy as np

from benchmarks import contest, models, report
from benchmarks.options import Options
from benchmarks.worker import Job

ENGINES = ("cycnn", "onnxruntime", "openvino", "ncnn", "mnn", "opencv")


def _models(options: Options) -> dict[str, models.Model]:
    given = {path.stem: models.from_file(path, options.shape) for path in options.model}
    face = {"face": models.face(options.data)}
    if options.only:
        return face | models.published(options.data) | given
    return given or face


def names(options: Options) -> list[str]:
    return list(_models(options))


def _cases(name: str, model: models.Model, options: Options) -> Iterator[contest.Case]:
    x = np.random.default_rng(0).random((options.batch, *model.shape), dtype=np.float32)
    single, batched = models.static_copy(model, 1), models.static_copy(model, options.batch)
    paths = dict.fromkeys(ENGINES, batched) | {"cycnn": model.path, "ncnn": single}
    reference = Job("onnxruntime", "reference", (single, x))
    for threads in options.threads:
        jobs = {engine: Job(engine, "inference", (paths[engine], x, threads)) for engine in ENGINES}
        yield contest.Case(name, threads, jobs, reference)


def run(names: list[str], options: Options) -> list[contest.Result]:
    text = f"Batch {options.batch}, float32, NumPy in and out."
    if options.data is None and "face" in names:
        text += " The face network has random weights."
    report.section("Inference", text)
    known = _models(options)
    cases = (case for name in names for case in _cases(name, known[name], options))
    results = [contest.hold(case, options) for case in cases]
    report.times(results)
    return results
