"""Single layers against PyTorch: a seeded random sweep, and the cost of a call itself."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks import contest, report
from benchmarks.layers import Layer, sweep
from benchmarks.options import Options
from benchmarks.results import Result
from benchmarks.suites.training import KEEP_MEMORY
from benchmarks.worker import EngineError, Job

WAYS = {"ops": "`ops`, forward", "nn": "`nn`, forward", "backward": "`nn`, forward and backward"}
WORST = 12

_RELU = Layer("ReLU", (), "relu", (), (1, 1, 1, 1))
_CONV = Layer("Conv2d", (1, 1, 1), "conv2d", ("weight", "bias", 1, 0), (1, 1, 1, 1))
#: One value in and out, so that nearly all of the time is Python's.
CALLS = {
    "call ops.relu": (_RELU, "ops"),
    "call ops.conv2d": (_CONV, "ops"),
    "call nn.ReLU": (_RELU, "nn"),
    "call nn.Conv2d": (_CONV, "nn"),
    "call a model of 4 layers": (replace(_CONV, depth=4), "nn"),
}


def _work(seed: int) -> dict[str, tuple[Layer, str]]:
    return CALLS | {
        f"{number:03} {layer} {way}": (layer, way)
        for number, layer in enumerate(sweep(seed))
        for way in WAYS
        if way == "backward" or layer.kind != "Dropout"  # which does nothing outside training
    }


def names(options: Options) -> list[str]:
    return list(_work(options.seed))


def _check(outputs: list[np.ndarray], expected: list[np.ndarray]) -> None:
    contest.check_arrays(outputs, expected)
    if [y.dtype for y in outputs] != [y.dtype for y in expected]:
        raise EngineError("wrong", f"an output is not {expected[0].dtype}")


def _check_dropout(outputs: list[np.ndarray], expected: list[np.ndarray]) -> None:
    """The masks are random, so compare the values that both kept, and count the rest."""
    kept = outputs[0] != 0
    if abs(kept.mean() - 0.5) > 3 / kept.size**0.5:
        raise EngineError("wrong", f"it kept {kept.mean():.0%} of the values")
    both = kept & (expected[0] != 0)
    _check([y * both for y in outputs], [y * both for y in expected])


def _cases(name: str, layer: Layer, way: str, options: Options) -> Iterator[contest.Case]:
    x, check = layer.sample(), _check_dropout if layer.kind == "Dropout" else _check
    facts = {"way": way, "kind": layer.kind, "dtype": layer.dtype, "seed": options.seed}
    for threads in options.threads:
        work = layer, way, x, threads
        jobs = {
            "cycnn": Job("cycnn", "layer", work),
            "torch-nchw": Job("torch", "layer", (*work, False), KEEP_MEMORY),
        }
        if x.ndim == 4:
            jobs["torch-channels-last"] = Job("torch", "layer", (*work, True), KEEP_MEMORY)
        yield contest.Case(name, threads, jobs, jobs["torch-nchw"], check, 3, 0.004, facts)


def run(names: list[str], options: Options) -> Iterator[Result]:
    work = _work(options.seed)
    cases = (case for name in names for case in _cases(name, *work[name], options))
    return contest.hold(cases, options, reuse=True)


def tables(results: list[Result]) -> dict[str, str]:
    swept = [result for result in results if result.name not in CALLS]
    groups = {f"all, seed {results[0].facts['seed']}": swept}
    groups |= report.grouped(swept, lambda result: report.threads_text(result.threads))
    groups |= report.grouped(swept, lambda result: WAYS[result.facts["way"]])
    groups |= report.grouped(swept, lambda result: result.facts["dtype"])
    worst = sorted((result for result in swept if result.ratio()), key=Result.ratio)[:WORST]
    rows = [[f"`{r.name}`", str(r.threads), *report.versus(r)] for r in worst]
    calls = [result for result in results if result.name in CALLS]
    return {
        "layers": f"{report.summary('cases', groups)}\n\n{report.gaps(swept)}".strip(),
        "layer_kinds": report.summary("layer", report.grouped(swept, lambda r: r.facts["kind"])),
        "worst_layers": report.table(["case", "threads", "cycnn", "peer", "ratio"], rows),
        "calls": report.by_threads(calls, "case", ["peer", "ratio"]),
    }
