"""Draw where in a picture a model sees a class."""

import argparse
import os

import cycnn
from cycnn.cli.options import add_classifier_arguments
from cycnn.cli.terminal import quiet_codecs
from cycnn.errors import PictureError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the subcommand's arguments."""
    add = parser.add_argument
    add("picture", metavar="PICTURE")
    add("--out", required=True, metavar="FILE", help="the heat map, as .png, .jpg or .webp")
    add_classifier_arguments(parser)
    add("--target", metavar="CLASS", help="a label or a number (default: the most probable class)")
    add("--layer", metavar="NAME", help="as `cycnn inspect` lists it (default: the last map)")


def run(args: argparse.Namespace) -> int:
    """Write the picture with its heat map, and say what it shows."""
    if os.path.realpath(args.picture) == os.path.realpath(args.out):
        raise PictureError(f"{args.out}: the heat map would overwrite its picture")
    classifier, target = (
        cycnn.Classifier.load(args.model, args.labels, args.preprocess),
        args.target,
    )
    if target and target.isdecimal() and target not in classifier.labels:
        target = int(target)
    with quiet_codecs():
        heat_map = cycnn.explain(classifier, args.picture, target, args.layer)
        heat_map.save(args.out)
    print(heat_map)
    return 0
