"""Turning the name of a model into the model."""

from cycnn import nn
from cycnn.errors import ModelError
from cycnn.vision.decoding import FilePath


def load_source(source: FilePath) -> nn.Module:
    """Load the bundled model "face", or an ONNX file."""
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
