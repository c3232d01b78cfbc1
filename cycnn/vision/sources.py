"""Turning the name of a model into the model."""

import os
import re
from pathlib import Path

from cycnn import nn
from cycnn.vision.decoding import FilePath

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.onnx)", re.ASCII | re.IGNORECASE)


def load_source(source: FilePath) -> nn.Module:
    """Load the bundled model "face", an ONNX file, or a timm model from a folder or the hub.

    A path that exists is never taken for a hub name.
    """
    if source == "face":
        source = Path(__file__).parents[1] / "weights" / "face.onnx"
    elif _is_timm(source):
        from cycnn.models import pretrained

        return pretrained(source)

    from cycnn.onnx import load

    return load(source)


def _is_timm(source: FilePath) -> bool:
    if os.path.lexists(source):
        return os.path.isfile(os.path.join(source, "config.json"))
    return isinstance(source, str) and _HUB_NAME.fullmatch(source) is not None
