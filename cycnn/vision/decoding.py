"""Reading a picture file as an upright RGB array."""

import os
import struct
from typing import TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from cycnn.errors import PictureError
from cycnn.plan.memory import memory_at_hand
from cycnn.vision.headers import picture_format, picture_size

Pixels: TypeAlias = NDArray[np.uint8]
FilePath: TypeAlias = str | os.PathLike[str]

MAX_PIXELS = 250_000_000

_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_BLOCK = 1 << 16
_LARGE_FILE = 1 << 25  # its header is checked before it is read
_LARGE_PICTURE, _BYTES_A_PIXEL = 1 << 24, 6  # while it is decoded


def read_picture(file: FilePath | bytes) -> Pixels:
    """Read a picture, whatever its extension says.

    Parameters
    ----------
    file : str, path-like or bytes
        A file's path, or its content, as from an upload.

    Returns
    -------
    ndarray of uint8, shape (height, width, 3)
        RGB, turned upright as its EXIF orientation asks. Alpha is dropped, except that a TIFF
        is blended onto black.

    Raises
    ------
    PictureError
        If the file is missing, empty, cut off, unsupported or larger than `MAX_PIXELS`.
    """
    try:
        return _decode(file, _format(file)) if isinstance(file, bytes) else _decode(*_read(file))
    except OSError as error:
        raise failure(file, error.strerror) from None
    except ValueError as error:
        raise failure(file, error) from None
    except MemoryError:
        raise failure(file, "it does not fit in the memory at hand") from None


def failure(picture: FilePath | bytes | Pixels, cause: object) -> PictureError:
    """An error that names its picture."""
    if isinstance(picture, bytes):
        return PictureError(f"a file of {len(picture):,} bytes: {cause}")
    name = "an array" if isinstance(picture, np.ndarray) else os.fspath(picture)
    return PictureError(f"{name}: {cause}")


def _format(head: bytes) -> str:
    if (kind := picture_format(head)) is None:
        raise PictureError(
            "not a JPEG, PNG, WebP, GIF, TIFF, BMP, AVIF, JPEG 2000 or PNM picture"
            if head
            else "the file is empty"
        )
    return kind


def _read(path: FilePath) -> tuple[bytes, str]:
    # Every system call hands the GIL over, and `open` makes twice as many as this.
    descriptor = os.open(path, _READ_ONLY)
    try:
        data = os.read(descriptor, _BLOCK)
        kind = _format(data)  # before a film or an archive is read whole
        size = os.fstat(descriptor).st_size if len(data) == _BLOCK else 0
        if size > _LARGE_FILE:
            from mmap import ACCESS_READ, mmap

            with mmap(descriptor, 0, access=ACCESS_READ) as mapped:  # a header may be at the end
                _check_header(cast("bytes", mapped), kind)
        while more := os.read(descriptor, max(_BLOCK, size - len(data) if size else len(data))):
            data += more
        return data, kind
    finally:
        os.close(descriptor)


def _check_header(data: bytes, kind: str) -> bool:
    """Refuse what is too large, and tell whether the picture is large at all."""
    try:
        width, height = picture_size(data, kind)
    except PictureError:
        raise
    except (struct.error, LookupError, ValueError, OverflowError):
        raise PictureError(f"the {kind} header is cut off or damaged") from None
    if width * height > MAX_PIXELS:
        raise PictureError(f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels")
    large = width * height > _LARGE_PICTURE
    if large and width * height * _BYTES_A_PIXEL > memory_at_hand():
        raise PictureError(f"{width}x{height} pixels do not fit in the memory at hand")
    return large


def _decode(data: bytes, kind: str) -> Pixels:
    import cv2

    doubt = ", or too large for the memory at hand" if _check_header(data, kind) else ""
    try:
        # Unlike `imread`, this refuses a cut-off JPEG instead of filling it with grey.
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    except cv2.error as error:
        raise PictureError(f"OpenCV cannot decode this {kind}: {error.err}") from None
    if pixels is None:
        raise PictureError(f"the {kind} data is cut off, damaged or of an unsupported kind{doubt}")
    return cast("Pixels", pixels)
