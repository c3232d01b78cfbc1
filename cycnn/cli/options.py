"""Arguments that several subcommands take."""

import argparse
import os

from cycnn.graph import Shape
from cycnn.kernels.threads import MAX_THREADS
from cycnn.vision import PRESETS

MODEL_HELP = 'an ONNX file, a hub name such as timm/resnet18.a1_in1k, or "face"'


def add_classifier_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare what `Classifier.load` takes."""
    add = parser.add_argument
    add("--model", default="face", metavar="SOURCE", help=f"{MODEL_HELP} (the default)")
    add(
        "--preprocess",
        metavar="|".join(PRESETS),
        help="how to prepare pictures: a preset, or a recipe as JSON (default: the model's own)",
    )
    add(
        "--labels",
        type=_labels,
        metavar="a,b|FILE",
        help="the classes' names, or a file with one a line (default: the model's own)",
    )


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare a model and the shapes of its inputs."""
    parser.add_argument("model", metavar="SOURCE", help=MODEL_HELP)
    parser.add_argument(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="N,C,H,W",
        help="an input's shape; repeat it for each input (default: the model's own, at batch 1)",
    )


def add_threads_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads", type=_threads, metavar="N", help="threads to use (default: every core)"
    )


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def _threads(text: str) -> int:
    if positive(text) > MAX_THREADS:
        raise argparse.ArgumentTypeError(f"expected at most {MAX_THREADS} threads, got {text}")
    return int(text)


def _shape(text: str) -> Shape:
    return tuple(positive(size.strip()) for size in text.replace("x", ",").split(","))


def _labels(text: str) -> list[str] | str:
    if "," not in text or os.path.isfile(text):
        return text
    labels = [label.strip() for label in text.split(",")]
    if "" in labels:
        raise argparse.ArgumentTypeError(f"{text!r} has an empty label")
    return labels
