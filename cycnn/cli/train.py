"""Train a classifier on a folder that has a subfolder of pictures for each class."""

import argparse
import math
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cycnn import nn, optim
from cycnn.cli.options import add_threads_argument, positive
from cycnn.cli.terminal import quiet_codecs
from cycnn.errors import CycnnError
from cycnn.files import blaming
from cycnn.kernels.threads import set_num_threads
from cycnn.nn.random import manual_seed
from cycnn.text import printable
from cycnn.vision.metadata import stored_recipe, write_metadata
from cycnn.vision.network import PictureNetwork
from cycnn.vision.recipe import PRESETS, Recipe, as_recipe
from cycnn.vision.sources import load_source

if TYPE_CHECKING:
    from cycnn.training import History, PictureFolder

_RECIPE = Recipe(resize="pillow-bilinear", mean=(0.5,), std=(0.25,))
_SIDE = 64
# For each kind of run: the learning rate, the steps to aim at, and the fewest and most epochs.
_SCRATCH, _HEAD, _EVERYTHING = (3e-3, 1000, 5, 40), (3e-2, 128, 2, 20), (2e-5, 48, 2, 10)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the subcommand's arguments."""
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="the pictures; each subfolder's name is a label")
    add("--out", required=True, metavar="FILE", help="the ONNX file to write")
    add(
        "--from",
        dest="source",
        metavar="SOURCE",
        help="fine-tune this ONNX classifier or hub model (default: train a small new network)",
    )
    add("--unfreeze", action="store_true", help="after the new head, train all of SOURCE too")
    add("--val", metavar="FOLDER", help="pictures to measure on after each epoch")
    add("--epochs", type=positive, metavar="N", help="(default: more for fewer pictures)")
    add("--batch-size", type=positive, default=16, metavar="N", help="(default: 16)")
    add("--lr", type=float, help="the peak learning rate (default: by the kind of run)")
    add(
        "--size",
        type=positive,
        metavar="N",
        help=f"the input's side (default: SOURCE's, or {_SIDE})",
    )
    add(
        "--preprocess",
        metavar="|".join(PRESETS),
        help="how to prepare pictures: a preset, or a recipe as JSON (default: SOURCE's own)",
    )
    add("--no-flip", action="store_true", help="never mirror pictures, as for text")
    add("--no-augment", action="store_true", help="no flips, crops or changes of colour")
    add("--patience", type=positive, metavar="N", help="stop after N epochs no better on --val")
    add(
        "--checkpoint",
        metavar="FILE",
        help="write this each epoch, and resume from it if it exists",
    )
    add("--seed", type=_seed, default=0, metavar="N", help="(default: 0)")
    add_threads_argument(parser)


def run(args: argparse.Namespace) -> int:
    """Train, print a line for each epoch, and write the model."""
    from cycnn.onnx import save
    from cycnn.training import Augmentation, PictureFolder
    from cycnn.training.checkpoints import require_place
    from cycnn.training.networks import input_shape

    if args.unfreeze and not args.source:
        raise CycnnError("--unfreeze needs --from")
    if args.patience and not args.val:
        raise CycnnError("--patience needs --val")
    require_place(args.out)
    if args.threads:
        set_num_threads(args.threads)
    manual_seed(args.seed)
    augment = None if args.no_augment else Augmentation(flip=not args.no_flip)
    folder = PictureFolder(args.folder, augment=augment)
    if len(folder.files) < 2:
        raise CycnnError(f"{args.folder}: a classifier needs two class folders or more, found one")
    model = _model(args, len(folder.files))
    print(f"{len(folder)} pictures in {len(folder.files)} classes", flush=True)
    if args.checkpoint and os.path.exists(args.checkpoint):
        print(f"resuming from {printable(args.checkpoint)}", flush=True)

    with quiet_codecs():
        if args.unfreeze:  # an untrained head's gradients would only disturb the rest
            _fit(args, model, folder, _HEAD, "head, ")
            for parameter in model.parameters():
                # Batch norm keeps its statistics: a small batch's would undo the head's work.
                parameter.frozen = parameter.buffer
        kind = _EVERYTHING if args.unfreeze else _HEAD if args.source else _SCRATCH
        options = {"patience": args.patience, "checkpoint": args.checkpoint}
        _fit(args, model, folder, kind, "", args.lr, args.epochs, **options)
    save(model, args.out, input_shape(model))
    print(f"wrote {printable(args.out)}")
    return 0


def _seed(text: str) -> int:
    return 0 if text == "0" else positive(text)


def _model(args: argparse.Namespace, classes: int) -> nn.Module:
    from cycnn.training import small_network, with_new_head

    source = load_source(args.source) if args.source else None
    if args.preprocess:
        recipe = as_recipe(args.preprocess)
    else:
        recipe = _RECIPE if source is None else stored_recipe(source)
    if args.size or (source is None and recipe.size is None):
        recipe = replace(recipe, size=(args.size or _SIDE,) * 2)
    if source is None:
        model = small_network(classes, 1 if recipe.grey else 3)
        write_metadata(model, preprocess=recipe)
        return model
    if args.size and (size := PictureNetwork(source, recipe).recipe.size) != recipe.size:
        raise CycnnError(f"--size cannot apply: {args.source} takes only pictures of size {size}")
    with blaming(args.source):
        return with_new_head(source, classes, recipe)


def _fit(
    args: argparse.Namespace,
    model: nn.Module,
    folder: "PictureFolder",
    defaults: tuple[float, int, int, int],
    title: str,
    lr: float | None = None,
    epochs: int | None = None,
    **options: Any,
) -> None:
    from cycnn.training import Trainer

    usual_lr, steps, fewest, most = defaults
    epochs = epochs or min(max(steps // math.ceil(len(folder) / args.batch_size), fewest), most)

    def tell(history: "History") -> None:
        print(f"{title}epoch {history.epochs}/{epochs}: {history.latest()}", flush=True)

    optimizer = optim.AdamW(usual_lr if lr is None else lr, schedule=optim.OneCycleSchedule())
    history = Trainer(model, optimizer).fit(
        folder,
        epochs=epochs,
        batch_size=args.batch_size,
        validation=args.val,
        resume=bool(options.get("checkpoint")),
        on_epoch=tell,
        **options,
    )
    if options.get("patience"):
        print(f"kept the weights of epoch {history.best_epoch}")
