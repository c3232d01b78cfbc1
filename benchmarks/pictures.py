"""Folders of JPEGs to classify and to train on."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np


def synthetic(
    count: int, width: int, height: int, bright_channel: int | None = None
) -> list[bytes]:
    """Return JPEGs of enlarged noise with some grain, which decode much as photographs do."""
    rng, jpegs = np.random.default_rng(0), []
    for _ in range(count):
        small = rng.integers(160, size=(height // 16, width // 16, 3), dtype=np.uint8)
        if bright_channel is not None:
            small[..., bright_channel] += 80
        picture = cv2.resize(small, (width, height))
        picture += rng.integers(12, size=(height, width, 1), dtype=np.uint8)
        jpegs.append(cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes())
    return jpegs


def fill(folder: Path, jpegs: Iterable[bytes], count: int) -> None:
    """Write `count` files, repeating the pictures as needed."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, jpeg in enumerate(itertools.islice(itertools.cycle(jpegs), count)):
        (folder / f"{number:08}.jpg").write_bytes(jpeg)
