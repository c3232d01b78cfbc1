"""Classify pictures in files and folders."""

import argparse
import gc
from contextlib import closing

from cycnn.cli.formats import FORMATS
from cycnn.cli.options import add_classifier_arguments, add_threads_argument, positive
from cycnn.cli.progress import Progress
from cycnn.cli.terminal import ending_at_ctrl_c, quiet_codecs
from cycnn.kernels.threads import set_num_threads
from cycnn.vision import Classifier, Prediction, find_pictures


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the subcommand's arguments."""
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="a picture, or a folder to search at any depth")
    add_classifier_arguments(parser)
    add("--format", choices=FORMATS, default="table", help="the output's form (default: table)")
    add("--top", type=positive, metavar="K", help="give the K most probable classes")
    add_threads_argument(parser)


@ending_at_ctrl_c()
def run(args: argparse.Namespace) -> int:
    """Print a result for every picture, and give the exit status."""
    if args.threads:
        set_num_threads(args.threads)
    classifier = Classifier.load(args.model, args.labels, args.preprocess)
    form = FORMATS[args.format](classifier.labels, args.top)
    gc.freeze()  # what is loaded stays to the end, so no collection need look through it
    classified = failed = 0
    with (
        quiet_codecs(),
        Progress(lambda: sum(1 for path in args.paths for _ in find_pictures(path))) as progress,
        closing(classifier.stream_chunks(args.paths)) as chunks,
    ):
        for chunk in chunks:
            lines = [form.lines(outcome) for outcome in chunk if isinstance(outcome, Prediction)]
            problems: list[Exception] = [o for o in chunk if not isinstance(o, Prediction)]
            header = form.header if lines and not classified else ""
            progress.advance(len(chunk), header + "".join(lines), problems)
            classified += len(lines)
            failed += len(problems)
    if not classified:
        return 2
    return 1 if failed else 0
