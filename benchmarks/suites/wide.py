"""Inference in batches and at other picture sizes, and how its cost grows with the work."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from benchmarks import contest, models, report
from benchmarks.options import Options
from benchmarks.results import BASELINE, OURS, Result
from benchmarks.suites import inference
from benchmarks.worker import Job


class Work(NamedTuple):
    network: str
    batch: int = 1
    size: tuple[int, int] | None = None  # by default the network's own

    def __str__(self) -> str:
        size = [f"{self.size[0]}x{self.size[1]}"] if self.size else []
        return " ".join([self.network, *size, *[f"batch {self.batch}"] * (self.batch > 1)])

    def model(self, options: Options) -> models.Model:
        model = models.known(options)[self.network]
        return model.resized(*self.size) if self.size else model


BATCHED = ("face", "ultraface_rfb320", "mobilenetv3_small_100", "resnet18")
SIZES = {
    "yunet_n_dynamic": [(32, 32), (480, 640), (2048, 2048)],  # It takes multiples of 32.
    "super_resolution": [(32, 32), (97, 131), (383, 511)],
    "mobilenetv2_100": [(32, 32), (225, 321), (2048, 2048)],
    "resnet18": [(33, 33), (301, 417), (769, 1023)],
}
CONTESTS = {
    str(work): work
    for work in [
        *(Work(network, batch) for network in BATCHED for batch in (8, 64)),
        *(Work(network, size=size) for network, sizes in SIZES.items() for size in sizes),
    ]
}
#: Some work, and ten times as much.
GROWTH = {
    f"growth {small}": (small, large)
    for small, large in [
        (Work("face", 16), Work("face", 160)),
        (Work("resnet18", 2), Work("resnet18", 20)),
        (Work("mobilenetv2_100", 4), Work("mobilenetv2_100", 40)),
        *(
            (Work(network, size=(256, 384)), Work(network, size=(1024, 960)))
            for network in ("yunet_n_dynamic", "mobilenetv2_100", "resnet18")
        ),
    ]
}


def names(options: Options) -> list[str]:
    known = models.known(options)
    every = CONTESTS | {name: small for name, (small, _) in GROWTH.items()}
    return [name for name, work in every.items() if work.network in known]


def _contests(names: list[str], options: Options) -> Iterator[contest.Case]:
    for name in names:
        work = CONTESTS[name]
        for case in inference.cases(name, work.model(options), work.batch, options):
            yield replace(case, rounds=3)


def _growth(name: str, options: Options) -> contest.Case:
    threads, jobs, references = max(options.threads), {}, {}
    for engine, work in zip((BASELINE, OURS), GROWTH[name], strict=True):
        model = work.model(options)
        x = model.sample(work.batch)
        jobs[engine] = Job("cycnn", "inference", (model.path, x, threads))
        references[engine] = inference.reference(model, x)
    return contest.Case(name, threads, jobs, references, rounds=3)


def run(names: list[str], options: Options) -> Iterator[Result]:
    contests = _contests([name for name in names if name in CONTESTS], options)
    yield from contest.hold(contests, options, reuse=True)
    yield from contest.hold((_growth(name, options) for name in names if name in GROWTH), options)


def _growth_row(result: Result) -> list[str]:
    def factor(value: float) -> str:
        return f"**{value:.1f}x**" if round(value, 1) > 10 else f"{value:.1f}x"

    small, large = GROWTH[result.name]
    row = [str(small), str(large).removeprefix(f"{large.network} ")]
    row += [report.cell(result, BASELINE), report.cell(result)]
    if not (ratio := result.ratio(BASELINE)):
        return row + ["-"] * 4
    less, more = (result.entries[engine].memory.above_import for engine in (BASELINE, OURS))
    return [*row, factor(1 / ratio), *map(report.megabytes, (less, more)), factor(more / less)]


def tables(results: list[Result]) -> dict[str, str]:
    headers = ["from", "to", "time", "then", "growth", "memory", "then", "growth"]
    return {
        "wide": report.by_threads([r for r in results if r.name in CONTESTS], "case"),
        "growth": report.table(headers, [_growth_row(r) for r in results if r.name in GROWTH]),
    }
