"""Time cycnn and its peers side by side, and print the results as Markdown.

With `page` before the suites, keep their results, and write docs/performance.md and its chart from
all that are kept. CYCNN_TEST_DATA names a folder of published models and pictures. Without it, the
face network gets random weights and the pictures are synthetic. The exit status is 1 if cycnn
fails a case.
"""

import argparse
import os
import time
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path

from benchmarks import machine, page, report
from benchmarks.options import Options
from benchmarks.results import OURS, Result, family

SUITES = {name: import_module(f"benchmarks.suites.{name}") for name in page.SUITES}
LIBRARIES = ["cycnn", "onnxruntime", "openvino", "ncnn", "mnn", "opencv", "numpy", "torch"]
ENGINES = [*LIBRARIES, "torch-nchw", "torch-channels-last", "torch-tuned-malloc", "plain-loop"]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="[page] SUITE", help=f"{', '.join(SUITES)} (default: all)")
    add("--only", nargs="+", default=[], metavar="NAME", help="cases, by name or pattern, as '*'")
    add("--list", action="store_true", help="name the cases, and run none")
    add("--engines", nargs="+", default=[], choices=ENGINES, metavar="E", help="%(choices)s")
    add("--threads", nargs="+", type=positive, default=[1, 2], metavar="N", help="default: 1 2")
    add("--rounds", type=positive, help="default: each suite's own")
    add("--seconds", type=float, help="an engine's turn (default: each suite's own)")
    add("--model", nargs="+", action="extend", type=Path, default=[], metavar="FILE", help="ONNX")
    add("--shape", nargs="+", type=positive, metavar="N", help="FILE's input, without the batch")
    add("--batch", type=positive, default=1, help="for inference (default: 1)")
    add("--seed", type=int, default=0, help="for layers (default: 0)")
    add("--pictures", type=positive, default=10_000, help="for classify (default: %(default)s)")
    add("--cached", action="store_true", help="for page: run nothing, and only write it again")
    return parser


def choose(suites: list[str], options: Options) -> dict[str, list[str]]:
    """Return the cases to run, by suite."""
    for name in suites:
        if name not in SUITES:
            raise SystemExit(f"no suite is named {name}: choose from {', '.join(SUITES)}")
    for path in (*options.model, options.data):
        if path and not path.exists():
            raise SystemExit(f"{path} does not exist")
    known = {suite: SUITES[suite].names(options) for suite in suites}
    for pattern in options.only:
        if not any(fnmatchcase(name, pattern) for names in known.values() for name in names):
            raise SystemExit(f"no case matches {pattern}: --list --only '*' names them")
    return {
        suite: [n for n in names if any(fnmatchcase(n, p) for p in options.only or ["*"])]
        for suite, names in known.items()
    }


def run(suite: str, names: list[str], options: Options) -> list[Result]:
    """Print each result as it comes, and then the suite's tables."""
    print(f"\n## {suite}\n", flush=True)
    began, results = time.monotonic(), []
    for result in SUITES[suite].run(names, options):
        print(report.progress(result), flush=True)
        results.append(result)
    for text in filter(None, SUITES[suite].tables(results).values() if results else []):
        print(f"\n{text}")
    print(f"\nThis suite took {time.monotonic() - began:.0f} s.", flush=True)
    return results


def main() -> int:
    arguments = vars(make_parser().parse_args())
    suites, listing, cached = (arguments.pop(key) for key in ("suites", "list", "cached"))
    publishing, partial = suites[:1] == ["page"], bool(arguments["only"])
    if publishing:
        suites, arguments["only"] = suites[1:] or list(SUITES), arguments["only"] or ["*"]
    elif cached:
        raise SystemExit("--cached goes with page")
    data = os.environ.get("CYCNN_TEST_DATA")
    options = Options(**arguments, data=Path(data).resolve() if data else None)
    suites = suites or (["inference"] if options.model else list(SUITES))
    chosen = {} if cached else {k: names for k, names in choose(suites, options).items() if names}
    if listing:
        print(*(f"{suite}: {name}" for suite in chosen for name in chosen[suite]), sep="\n")
        return 0
    if publishing:
        page.check(list(chosen), options)

    failed, setting = False, machine.describe()
    print(*(f"- {key}: {value}" for key, value in setting.items()), sep="\n")
    for suite, names in chosen.items():
        results = run(suite, names, options)
        failed |= any(e.error for r in results for k, e in r.entries.items() if family(k) == OURS)
        if publishing:
            page.keep(suite, setting, results, partial)
    if publishing:
        page.write({name: suite.tables for name, suite in SUITES.items()})
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
