"""First answers: from the start of a process, and at a new input size."""

import statistics
from collections.abc import Iterator

import numpy as np

from benchmarks import cache, contest, models, report
from benchmarks.options import Options
from benchmarks.results import BASELINE, OURS, Entry, Result
from benchmarks.suites import inference
from benchmarks.worker import Job

STARTS = {f"start {name}": name for name in ("face", "resnet18", "resnet50")}
REPLANS = {f"replan {name}": name for name in ("super_resolution", "mobilenetv2_100", "resnet18")}

# It leaves at once, so that tearing the library down is not timed.
SCRIPT = """
import os, sys
import numpy as np
path, x = sys.argv[1], np.load(sys.argv[2])
{answer}
sys.stdout.buffer.write(y.tobytes())
sys.stdout.flush()
os._exit(0)
"""
ONNX_RUNTIME = """
import onnxruntime as ort
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_{}
session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
(y,) = session.run(None, {{session.get_inputs()[0].name: x}})
"""
ANSWERS = {
    "cycnn": "import cycnn\ny = cycnn.load(path)(x)",
    "onnxruntime": ONNX_RUNTIME.format("ENABLE_ALL"),
    # For one answer, optimising the graph may cost more time and memory than it saves.
    "onnxruntime-unoptimised": ONNX_RUNTIME.format("DISABLE_ALL"),
}


def names(options: Options) -> list[str]:
    known = models.known(options)
    return [name for name, network in (STARTS | REPLANS).items() if network in known]


def _check(output: bytes, expected: list[np.ndarray]) -> None:
    contest.check_arrays([np.frombuffer(output, np.float32)], expected)


def _start(name: str, model: models.Model) -> contest.Case:
    x, jobs = model.sample(), {}
    saved = cache.folder(x.tobytes(), lambda folder: np.save(folder / "x.npy", x)) / "x.npy"
    for engine, answer in ANSWERS.items():
        path = model.path if engine == OURS else models.static_copy(model)
        script = SCRIPT.format(answer=answer)
        jobs[engine] = Job("command", "python", ("-c", script, str(path), str(saved)))
    return contest.Case(name, None, jobs, inference.reference(model, x), _check, 7, seconds=0)


def _replan(name: str, model: models.Model, threads: int) -> contest.Case:
    model = model.resized(*model.shape[1:])
    x = model.sample()
    jobs = {
        OURS: Job("cycnn", "new_sizes", (model.path, x, threads)),
        BASELINE: Job("cycnn", "inference", (model.path, x, threads)),
        "onnxruntime": Job("onnxruntime", "new_sizes", (model.path, x, threads)),
    }
    return contest.Case(name, threads, jobs, inference.reference(model, x), rounds=15, seconds=0)


def run(names: list[str], options: Options) -> Iterator[Result]:
    known, threads = models.known(options), max(options.threads)
    cases = (
        _start(name, known[STARTS[name]])
        if name in STARTS
        else _replan(name, known[REPLANS[name]], threads)
        for name in names
    )
    return contest.hold(cases, options)


def _start_row(result: Result) -> list[str]:
    def cost(entry: Entry) -> str:
        return f"{report.duration(entry.time)}, {report.megabytes(entry.memory.largest_child)}"

    costs = [report.cell(result, engine, cost) for engine in ANSWERS]
    return [STARTS[result.name], *costs, report.versus(result)[-1]]


def _replan_row(result: Result) -> list[str]:
    planning = "-"
    if result.ratios(BASELINE):
        pairs = zip(result.entries[OURS].times, result.entries[BASELINE].times, strict=True)
        planning = report.duration(statistics.median(new - old for new, old in pairs))
    return [REPLANS[result.name], report.cell(result, BASELINE), planning, *report.versus(result)]


def tables(results: list[Result]) -> dict[str, str]:
    return {
        "startup": report.listing(
            [result for result in results if result.name in STARTS],
            ["network", "cycnn", "ONNX Runtime", "unoptimised", "ratio to the quicker"],
            _start_row,
        ),
        "replan": report.listing(
            [result for result in results if result.name in REPLANS],
            ["network", "known size", "planning", "new size", "peer", "ratio"],
            _replan_row,
        ),
    }
