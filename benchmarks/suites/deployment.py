"""How cycnn uses a machine under its default settings: idle, crowded, and fed from files."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import contest, models, pictures, report
from benchmarks.options import Options
from benchmarks.results import BASELINE, OURS, Result
from benchmarks.suites import classify, inference
from benchmarks.worker import EngineError, Job

CALLS_A_SECOND = 20
CROWD_CALLS = {"face": 8000, "resnet18": 48}  # some tenths of a second, for the scheduler to settle
PHOTOGRAPHS, TRAINING_PICTURES = 64, 256


def _paced(name: str, model: models.Model, folder: Path, options: Options) -> contest.Case:
    x = model.sample()
    jobs = {OURS: Job("cycnn", "paced", (model.path, x, 1 / CALLS_A_SECOND))}
    facts = {"label": f"face, called {CALLS_A_SECOND} times a second"}
    answer = inference.reference(model, x)
    return contest.Case(name, None, jobs, answer, rounds=3, seconds=0.8, facts=facts)


def _crowd(name: str, model: models.Model, folder: Path, options: Options) -> contest.Case:
    x, network = model.sample(), CASES[name][1]
    work = model.path, x, CROWD_CALLS[network]
    jobs = {
        OURS: Job("crowd", "inference", (*work, 4, None)),
        BASELINE: Job("crowd", "inference", (*work, 2, 1)),
    }
    facts = {"label": f"{network}: 4 default processes, against 2 of one thread"}
    return contest.Case(name, None, jobs, inference.reference(model, x), seconds=0, facts=facts)


def _denormal(name: str, model: models.Model, folder: Path, options: Options) -> contest.Case:
    x, threads = model.sample(), max(options.threads)
    pair = {
        OURS: models.with_denormals(model),
        BASELINE: replace(model, path=models.static_copy(model)),
    }
    jobs = {key: Job("cycnn", "inference", (one.path, x, threads)) for key, one in pair.items()}
    answers = {key: inference.reference(one, x) for key, one in pair.items()}
    facts = {"label": f"{CASES[name][1]}: half of its filters denormal, against none"}
    return contest.Case(name, threads, jobs, answers, facts=facts)


def _classify(name: str, model: models.Model, folder: Path, options: Options) -> contest.Case:
    pictures.fill(folder, pictures.synthetic(4, 4000, 3000), PHOTOGRAPHS)
    case = classify.case(name, folder, options)
    facts = {"label": f"`cycnn classify`, {PHOTOGRAPHS} JPEGs of 12 megapixels"}
    return replace(case, jobs={OURS: case.jobs[OURS]}, facts=facts)


def _check_learning(output: bytes, expected: None) -> None:
    losses = [float(loss) for loss in re.findall(r"loss ([^\s,]+)", output.decode())]
    if not (losses and losses[-1] < losses[0]):
        raise EngineError("wrong", f"the loss did not fall: {losses}")


def _train(name: str, model: models.Model, folder: Path, options: Options) -> contest.Case:
    for channel, label in enumerate(("blue", "green")):
        jpegs = pictures.synthetic(32, 500, 375, channel)
        pictures.fill(folder / "pictures" / label, jpegs, TRAINING_PICTURES // 2)
    command = ["-m", "cycnn", "train", str(folder / "pictures"), "--out", str(folder / "out.onnx")]
    if network := CASES[name][1]:
        command += ["--from", str(model.path), "--preprocess", "imagenet"]
    epochs = 2 if network else 8
    jobs = {OURS: Job("command", "python", (*command, "--epochs", str(epochs)))}
    label = f"`cycnn train{f' --from {network}.onnx' if network else ''}`, {epochs} epochs"
    facts = {"label": f"{label} of {TRAINING_PICTURES} JPEGs of 500x375"}
    return contest.Case(name, None, jobs, None, _check_learning, 3, seconds=0, facts=facts)


#: What makes each case, and the network that it needs.
CASES = {
    "idle face": (_paced, "face"),
    **{f"crowd {network}": (_crowd, network) for network in CROWD_CALLS},
    **{f"denormal {network}": (_denormal, network) for network in ("face", "mobilenetv2_100")},
    "busy classify": (_classify, "face"),
    "busy train": (_train, None),
    "busy train resnet18": (_train, "resnet18"),
}


def names(options: Options) -> list[str]:
    known = models.known(options)
    return [name for name, (_, network) in CASES.items() if network in (*known, None)]


def run(names: list[str], options: Options) -> Iterator[Result]:
    known = models.known(options)
    for name in names:
        make, network = CASES[name]
        with tempfile.TemporaryDirectory() as folder:
            case = make(name, known.get(network), Path(folder), options)
            yield from contest.hold([case], options)


def tables(results: list[Result]) -> dict[str, str]:
    def rows(*kinds: str) -> list[Result]:
        return [result for result in results if result.name.startswith(kinds)]

    def cores(result: Result, form: str) -> str:
        return report.cell(result, OURS, lambda entry: format(entry.cores, form))

    return {
        "idle": report.listing(
            rows("idle"), ["work", "share of a core"], lambda r: [r.facts["label"], cores(r, ".1%")]
        ),
        "hardships": report.listing(
            rows("crowd", "denormal"),
            ["work", "time", "against", "throughput kept"],
            lambda r: [
                r.facts["label"],
                report.cell(r),
                report.cell(r, BASELINE),
                report.ratio_text(r.ratio(BASELINE)),
            ],
        ),
        "busy": report.listing(
            rows("busy"),
            ["command", "time", "cores busy"],
            lambda r: [r.facts["label"], report.cell(r), cores(r, ".2f")],
        ),
    }
