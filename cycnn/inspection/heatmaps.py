"""A heat map, and drawing it over its picture."""

import os
from base64 import b64encode
from dataclasses import dataclass

import numpy as np

from cycnn.display import html_text
from cycnn.errors import PictureError
from cycnn.files import StrPath, write_atomically
from cycnn.text import printable
from cycnn.vision.decoding import Pixels

_NOTEBOOK_SIDE = 512


@dataclass(repr=False, eq=False)
class HeatMap:
    """Where a model finds the evidence for one class in one picture. A notebook draws it.

    Attributes
    ----------
    heat : ndarray, shape (rows, columns)
        At the layer's resolution, from 0 to 1. It is all 0 if nothing speaks for the class.
    target : int
    label : str
    probability : float
    layer : str
    picture : ndarray of uint8, shape (height, width, 3)
    region : (slice, slice)
        The rows and columns of the picture that the model was given.
    """

    heat: np.ndarray
    target: int
    label: str
    probability: float
    layer: str
    picture: Pixels
    region: tuple[slice, slice] = (slice(None), slice(None))

    def overlay(self) -> Pixels:
        """The picture in RGB with the heat over it. What the model never saw is darkened."""
        import cv2

        seen = np.ascontiguousarray(self.picture[self.region])
        levels = np.rint(255 * self.heat).astype(np.uint8)
        colours = cv2.applyColorMap(cv2.resize(levels, seen.shape[1::-1]), cv2.COLORMAP_TURBO)
        drawn = self.picture // 3
        drawn[self.region] = cv2.addWeighted(seen, 0.55, colours[..., ::-1], 0.45, 0)
        return drawn

    def save(self, path: StrPath) -> None:
        """Write `overlay` to a PNG, JPEG or WebP file, by the path's extension."""
        extension = os.path.splitext(path)[1].lower()
        if extension not in (".png", ".jpg", ".jpeg", ".webp"):
            raise PictureError(f"{path}: the name must end in .png, .jpg or .webp")
        write_atomically(path, _encode(self.overlay(), extension))

    def __repr__(self) -> str:
        note = "" if self.heat.any() else ": nothing speaks for this class"
        return printable(
            f"{self.label} (class {self.target}, probability {self.probability:.4f}) "
            f"at {self.layer}, {self.heat.shape[0]}x{self.heat.shape[1]}{note}"
        )

    def _repr_html_(self) -> str:
        import cv2

        drawn = self.overlay()
        scale = _NOTEBOOK_SIDE / max(*drawn.shape[:2], _NOTEBOOK_SIDE)
        size = [max(round(side * scale), 1) for side in drawn.shape[1::-1]]
        png = b64encode(_encode(cv2.resize(drawn, size, interpolation=cv2.INTER_AREA), ".png"))
        return (
            f'<figure><img alt="heat map" src="data:image/png;base64,{png.decode()}">'
            f"<figcaption>{html_text(repr(self))}</figcaption></figure>"
        )


def _encode(pixels: np.ndarray, extension: str) -> bytes:
    import cv2

    done, data = cv2.imencode(extension, pixels[..., ::-1])
    if not done:
        raise PictureError(f"a {extension} file cannot hold {pixels.shape[1]}x{pixels.shape[0]}")
    return data.tobytes()
