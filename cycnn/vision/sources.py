"""Turning the name of a model into the model."""

import os
import re

from cycnn import nn
from cycnn.errors import ModelError
from cycnn.vision.decoding import FilePath

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.onnx)", re.ASCII | re.IGNORECASE)


def load_source(source: FilePath) -> nn.Module:
    """Load the bundled model "face", an ONNX file, or a timm model from a folder or the hub.

    A path that exists is never taken for a hub name.
    """
    if source != "face" and _is_timm(source):
        from cycnn.models import pretrained

        return pretrained(source)

    from cycnn.onnx import load

    if source != "face":
        return load(source)

    from importlib.resources import as_file, files

    try:
        bundled = files("cycnn.weights") / "face.onnx"
    except ModuleNotFoundError:
        bundled = None
    if bundled is None or not bundled.is_file():
        raise ModelError(
            'the model "face" is not part of this installation: '
            "name an ONNX file with --model (source= in Python)"
        )
    with as_file(bundled) as path:
        return load(path)


def _is_timm(source: FilePath) -> bool:
    if os.path.lexists(source):
        return os.path.isfile(os.path.join(source, "config.json"))
    return isinstance(source, str) and _HUB_NAME.fullmatch(source) is not None
