"""Pictures in, labels out: finding, decoding, preprocessing and classifying."""

from cycnn.vision.classifier import Classifier
from cycnn.vision.decoding import MAX_PIXELS, read_picture
from cycnn.vision.finding import find_pictures
from cycnn.vision.labels import read_labels
from cycnn.vision.metadata import write_metadata
from cycnn.vision.prediction import Prediction
from cycnn.vision.recipe import PRESETS, Recipe

__all__ = [
    "MAX_PIXELS",
    "PRESETS",
    "Classifier",
    "Prediction",
    "Recipe",
    "find_pictures",
    "read_labels",
    "read_picture",
    "write_metadata",
]
