"""Time each step of a model's plan."""

import argparse
import os

import numpy as np

import cycnn
from cycnn.cli.options import add_model_arguments, add_threads_argument, positive
from cycnn.display import render
from cycnn.files import write_atomically
from cycnn.vision.sources import load_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the subcommand's arguments."""
    add_model_arguments(parser)
    add_threads_argument(parser)
    add = parser.add_argument
    add("--repeats", type=positive, default=20, metavar="N", help="runs to time (default: 20)")
    add("--plot", type=_figure, metavar="FILE", help="also draw the steps, as .png, .svg or .pdf")


def run(args: argparse.Namespace) -> int:
    """Print the profile of a call on random numbers, and draw it if asked to."""
    from cycnn.inspection.inputs import signature_for

    if args.threads:
        cycnn.set_num_threads(args.threads)
    model, generator = load_source(args.model), np.random.default_rng(0)
    cycnn.summary(model, *args.shape)  # refuses a shape that does not fit before it takes memory
    signature = signature_for(model, args.shape)
    inputs = [generator.random(shape, np.float32).astype(dtype) for shape, dtype in signature]
    result = cycnn.profile(model, *inputs, repeats=args.repeats)
    print(result)
    if args.plot:
        write_atomically(args.plot, render(result.plot(), args.plot[-3:].lower()))
    return 0


def _figure(path: str) -> str:
    if os.path.splitext(path)[1].lower() not in (".png", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError(f"{path!r} must end in .png, .svg or .pdf")
    return path
