"""The performance page and its chart, written from each suite's last results."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from string import Template

from benchmarks import cache, chart, report
from benchmarks.options import Options
from benchmarks.results import Result

SUITES = ("inference", "wide", "layers", "training", "gemm", "classify", "startup", "deployment")
#: The suites that race peers, as the overview names them.
RACES = {
    "inference": "[Inference](#inference)",
    "wide": "[Batches and picture sizes](#batches-and-picture-sizes)",
    "layers": "[Single layers and calls](#single-layers)",
    "training": "[Training](#training)",
    "gemm": "[Matrix products](#matrix-products)",
    "classify": "[A folder of pictures](#a-folder-of-pictures)",
    "startup": "[First answers](#first-answers)",
}
IMAGENET = ("resnet18", "resnet50", "mobilenetv2_100", "mobilenetv3_small_100", "efficientnet_b0")
TEMPLATE = Path(__file__).with_name("page.md")
DOCS = Path(__file__).resolve().parent.parent / "docs"
KEPT = cache.HOME / "results"

Setting = dict[str, str]  # the CPU and the versions


def check(suites: list[str], options: Options) -> None:
    """Refuse options under which the page's prose would not be true of its tables."""
    if options.engines or options.threads != [1, 2] or options.batch != 1 or options.shape:
        raise SystemExit("page takes no --engines, --threads, --batch or --shape")
    if suites and options.data is None:
        raise SystemExit("page needs the data folder: set CYCNN_TEST_DATA")
    missing = set(IMAGENET) - {path.stem for path in options.model}
    if missing and set(suites) & {"inference", "wide", "startup", "deployment"}:
        raise SystemExit(f"page needs --model with {', '.join(sorted(missing))}, as .onnx files")


def _load(suite: str) -> tuple[Setting, list[Result]]:
    path = KEPT / f"{suite}.json"
    if not path.exists():
        raise SystemExit(f"the page needs all of {suite}: run `python -m benchmarks page {suite}`")
    setting, results = json.loads(path.read_text())
    return setting, [Result.from_json(fields) for fields in results]


def keep(suite: str, setting: Setting, results: list[Result], partial: bool = False) -> None:
    """Store a suite's results. Those of a partial run replace the same rows of the last."""
    if partial:
        before, old = _load(suite)
        if before != setting:
            raise SystemExit(f"the CPU or a version has changed: run all of {suite}")
        new = {(result.name, result.threads): result for result in results}
        results = [new.get((result.name, result.threads), result) for result in old]
    KEPT.mkdir(parents=True, exist_ok=True)
    (KEPT / f"{suite}.json").write_text(json.dumps([setting, [asdict(r) for r in results]]))


def write(tables: Mapping[str, Callable[[list[Result]], dict[str, str]]]) -> None:
    """Fill the template with each suite's tables, and draw the chart."""
    settings, results = {}, {}
    for suite in tables:
        settings[suite], results[suite] = _load(suite)
    setting = settings["inference"]
    if others := [suite for suite in tables if settings[suite] != setting]:
        raise SystemExit(f"{', '.join(others)} and inference ran on different CPUs or versions")
    slots = {
        "setting": "\n".join(f"- {key}: {value}" for key, value in setting.items()),
        "overview": report.summary("work", {RACES[suite]: results[suite] for suite in RACES}),
    }
    for suite, render in tables.items():
        slots |= render(results[suite])
    text = Template(TEMPLATE.read_text("utf-8")).substitute(slots)
    ratios = {
        name: [result.ratio() for result in pair]
        for name, pair in report.grouped(results["inference"], lambda r: r.name).items()
    }
    (DOCS / "performance.md").write_text(text, "utf-8")
    (DOCS / "speed.svg").write_text(chart.draw(ratios), "utf-8")
    print("\nWrote docs/performance.md and docs/speed.svg.")
