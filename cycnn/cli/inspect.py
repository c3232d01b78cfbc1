"""List a model's layers, with their names, shapes, parameters and multiply-adds."""

import argparse

import cycnn
from cycnn.cli.options import add_model_arguments
from cycnn.vision.sources import load_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the subcommand's arguments."""
    add_model_arguments(parser)


def run(args: argparse.Namespace) -> int:
    """Print the summary."""
    print(cycnn.summary(load_source(args.model), *args.shape))
    return 0
