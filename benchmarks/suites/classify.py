"""The whole command on a folder of JPEGs, from process start to exit."""

import csv
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import contest, models, pictures, report
from benchmarks.options import Options
from benchmarks.results import Result
from benchmarks.worker import EngineError, Job


def names(options: Options) -> list[str]:
    return ["folder"]


def _labels(output: bytes) -> list[tuple[str, str]]:
    rows = csv.DictReader(output.decode().splitlines())
    return [(Path(row["file"]).name, row["label"]) for row in rows]


def _check_labels(output: bytes, expected: bytes) -> None:
    pairs = list(itertools.zip_longest(_labels(output), _labels(expected)))
    if differing := sum(got != want for got, want in pairs):
        raise EngineError("wrong", f"{differing} of {len(pairs)} rows differ in file or label")


def case(name: str, folder: Path, options: Options) -> contest.Case:
    model = str(models.face(options.data).path)
    ours = ["-m", "cycnn", "classify", str(folder), "--model", model, "--preprocess", "unit"]
    ours += ["--labels", "background,face", "--format", "csv"]
    jobs = {
        "cycnn": Job("command", "python", tuple(ours)),
        "plain-loop": Job("command", "python", ("-m", "benchmarks.plain_loop", str(folder), model)),
    }
    # The run that is checked also fills the page cache, so a turn is one run.
    return contest.Case(name, None, jobs, jobs["plain-loop"], _check_labels, rounds=3, seconds=0)


def run(names: list[str], options: Options) -> Iterator[Result]:
    if options.data:
        jpegs = [path.read_bytes() for path in sorted((options.data / "faces").rglob("*.jpg"))]
    else:
        jpegs = pictures.synthetic(100, 250, 250)
    label = f"{options.pictures:,} {'portraits' if options.data else 'synthetic pictures'}"
    with tempfile.TemporaryDirectory() as folder:
        pictures.fill(Path(folder), jpegs, options.pictures)
        for result in contest.hold([case("folder", Path(folder), options)], options):
            result.facts = {"label": label}
            yield result


def tables(results: list[Result]) -> dict[str, str]:
    headers = ["pictures", "cycnn", "peer", "ratio", "peak memory", "the plain loop"]
    rows = [
        [r.facts["label"], *report.versus(r), *report.peaks(r, "largest_child")] for r in results
    ]
    return {"classify": report.table(headers, rows)}
