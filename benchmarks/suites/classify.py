"""The whole command on a folder of JPEGs, from process start to exit."""

import csv
import itertools
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks import contest, models, report
from benchmarks.options import Options
from benchmarks.worker import EngineError, Job

ENGINES = ("cycnn", "plain-loop")
ROUNDS = 3


def names(options: Options) -> list[str]:
    return ["folder"]


def _jpegs(data: Path | None) -> list[bytes]:
    if data:
        return [path.read_bytes() for path in sorted((data / "faces").rglob("*.jpg"))]
    # Enlarged noise compresses, and so decodes, more like a photograph than plain noise does.
    noise = np.random.default_rng(0).integers(256, size=(100, 16, 16, 3), dtype=np.uint8)
    return [cv2.imencode(".jpg", cv2.resize(small, (250, 250)))[1].tobytes() for small in noise]


def _labels(output: bytes) -> list[tuple[str, str]]:
    rows = csv.DictReader(output.decode().splitlines())
    return [(Path(row["file"]).name, row["label"]) for row in rows]


def _check_labels(output: bytes, expected: bytes) -> None:
    pairs = list(itertools.zip_longest(_labels(output), _labels(expected)))
    if differing := sum(got != want for got, want in pairs):
        raise EngineError("wrong", f"{differing} of {len(pairs)} rows differ in file or label")


def run(names: list[str], options: Options) -> list[contest.Result]:
    kind = "portraits" if options.data else "synthetic pictures"
    text = f"Wall time from process start, on {options.pictures:,} {kind} (250x250 JPEG)."
    report.section("Classify a folder", f"{text} The plain loop is OpenCV and ONNX Runtime.")
    model = str(models.face(options.data).path)
    with tempfile.TemporaryDirectory() as folder:
        jpegs = itertools.cycle(_jpegs(options.data))
        for number in range(options.pictures):
            Path(folder, f"{number:08}.jpg").write_bytes(next(jpegs))
        ours = ["cycnn", "classify", folder, "--model", model, "--preprocess", "unit"]
        ours += ["--labels", "background,face", "--format", "csv"]
        jobs = {
            "cycnn": Job("command", "module", tuple(ours)),
            "plain-loop": Job("command", "module", ("benchmarks.plain_loop", folder, model)),
        }
        case = contest.Case("folder", None, jobs, jobs["plain-loop"], _check_labels)
        # The run that is checked also fills the page cache, so a turn is one run.
        results = [contest.hold(case, replace(options, rounds=options.rounds or ROUNDS, seconds=0))]
    report.times(results)
    report.memory(results, "Peak resident memory in MB.", lambda usage: [usage.largest_child])
    return results
