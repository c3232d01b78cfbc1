"""Time cycnn and its peers side by side, and print the results as Markdown.

CYCNN_TEST_DATA names a folder of published models and pictures. Without it, the face network
gets random weights and the pictures are synthetic. The exit status is 1 if cycnn fails a case.
"""

import argparse
import os
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks import report
from benchmarks.contest import OURS, ROUNDS
from benchmarks.options import Options
from benchmarks.suites import classify, gemm, inference, training

SUITES = {"inference": inference, "gemm": gemm, "classify": classify, "training": training}
ENGINES = list(dict.fromkeys(name for suite in SUITES.values() for name in suite.ENGINES))


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    add("--only", nargs="+", default=[], metavar="NAME", help="cases, by name or pattern, as '*'")
    add("--engines", nargs="+", default=ENGINES, choices=ENGINES, metavar="E", help="%(choices)s")
    add("--threads", nargs="+", type=positive, default=[1, 2], metavar="N", help="default: 1 2")
    add("--rounds", type=positive, help=f"default: {ROUNDS}, and {classify.ROUNDS} for classify")
    add("--seconds", type=float, default=0.08, help="an engine's turn (default: %(default)s)")
    add = parser.add_argument_group("inference").add_argument
    add("--model", nargs="+", action="extend", type=Path, default=[], metavar="FILE", help="ONNX")
    add("--shape", nargs="+", type=positive, metavar="N", help="FILE's input, without the batch")
    add("--batch", type=positive, default=1, help="default: 1")
    add = parser.add_argument_group("classify").add_argument
    add("--pictures", type=positive, default=10_000, help="default: %(default)s")
    return parser


def main() -> int:
    parser = make_parser()
    arguments = vars(parser.parse_args())
    chosen = arguments.pop("suites") or (["inference"] if arguments["model"] else list(SUITES))
    data = os.environ.get("CYCNN_TEST_DATA")
    options = Options(**arguments, data=Path(data).resolve() if data else None)
    for name in chosen:
        if name not in SUITES:
            parser.error(f"no suite is named {name}: choose from {', '.join(SUITES)}")
    for path in (*options.model, options.data):
        if path and not path.exists():
            parser.error(f"{path} does not exist")
    known = [name for suite in chosen for name in SUITES[suite].names(options)]
    for pattern in options.only:
        if not any(fnmatchcase(name, pattern) for name in known):
            parser.error(f"no case matches {pattern}: choose from {', '.join(known)}")

    report.heading()
    results = []
    for suite in (SUITES[name] for name in chosen):
        names = [
            name
            for name in suite.names(options)
            if any(fnmatchcase(name, pattern) for pattern in options.only or ["*"])
        ]
        if names and set(suite.ENGINES) & set(options.engines):
            results += suite.run(names, options)
    return int(any(OURS in r.entries and r.entries[OURS].error for r in results))


if __name__ == "__main__":
    raise SystemExit(main())
