"""Reading a model as timm publishes it: ``config.json`` and ``model.safetensors``."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Any

from cycnn.errors import ModelError
from cycnn.files import StrPath, blaming, checked_size
from cycnn.models.architectures import create
from cycnn.models.base import ImageNetwork
from cycnn.models.hub import download
from cycnn.vision import Recipe, write_metadata

MAX_CLASSES = 250_000
_IMAGENET_NAMES = "microsoft/resnet-50"  # timm's configs leave out ImageNet's class names


def pretrained(source: StrPath) -> ImageNetwork:
    """Load a timm model, with its preprocessing recipe and class names in `metadata`.

    Parameters
    ----------
    source : str or path
        A folder that holds ``config.json`` and ``model.safetensors``, or else a name on the
        Hugging Face hub, such as "timm/resnet18.a1_in1k", which needs the ``hub`` extra.

    Raises
    ------
    ModelError
        If the files cannot be had, are broken, or describe a network that is not built in.
    """
    local = os.path.isdir(source)
    fetch = partial(os.path.join if local else download, os.fspath(source))
    with blaming(source):
        config = _read_json(fetch("config.json"))
        try:
            model, recipe, labels = _network(config), _recipe(config), _labels(config)
        except (LookupError, TypeError, AttributeError) as error:
            raise ModelError(f"config.json is not that of a timm model ({error!r})") from error
        model.load_state_dict(fetch("model.safetensors"))
    if labels is None and not local and model.head.out_features == 1000:
        labels = _imagenet_labels()
    write_metadata(model, labels=labels, preprocess=recipe)
    return model


def _read_json(path: str) -> Any:
    with blaming(os.path.basename(path)):
        checked_size(path)
        try:
            return json.loads(Path(path).read_bytes())
        except RecursionError:
            raise ModelError("it is nested too deeply") from None


def _network(config: Any) -> ImageNetwork:
    if "architecture" not in config:
        raise ModelError("it is not a timm model; export it to ONNX and load that")
    # These change what the same weights compute.
    for key, plain in (("model_args", {}), ("global_pool", "avg")):
        if config.get(key, plain) != plain:
            raise ModelError(f"{key}={config[key]!r} is not supported; export the model to ONNX")
    classes = config["num_classes"]
    if not 1 <= classes <= MAX_CLASSES:
        raise ModelError(f"num_classes must be from 1 to {MAX_CLASSES:,}, not {classes}")
    return create(config["architecture"], classes)


def _recipe(config: Any) -> Recipe:
    given = config["pretrained_cfg"]
    mode, crop = given.get("crop_mode", "center"), given["crop_pct"]
    if mode != "center" and (mode, crop) != ("squash", 1):
        raise ModelError(f"crop_mode {mode!r} with crop_pct {crop} is not supported")
    return Recipe(
        size=given["input_size"][1:],
        resize=f"pillow-{given['interpolation']}",
        crop=crop if mode == "center" else None,
        mean=given["mean"],
        std=given["std"],
    )


def _labels(config: Any) -> list[str] | None:
    names = config.get("label_names")
    if names is None:
        return None
    if isinstance(names, dict):  # some classes may then have no name
        names = [names.get(str(index), str(index)) for index in range(config["num_classes"])]
    descriptions = config.get("label_descriptions") or {}
    return [descriptions.get(name, name) for name in names]


def _imagenet_labels() -> list[str]:
    with blaming(f"ImageNet's class names, in {_IMAGENET_NAMES}"):
        names = _read_json(download(_IMAGENET_NAMES, "config.json"))["id2label"]
    return [names[str(index)].split(",")[0] for index in range(1000)]
