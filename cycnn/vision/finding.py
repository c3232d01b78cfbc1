"""Finding the pictures under a path."""

import os
from collections.abc import Iterator
from pathlib import Path

from cycnn.errors import PictureError
from cycnn.vision.decoding import FilePath
from cycnn.vision.headers import SIGNATURE_BYTES, picture_format

# HEIC and JPEG XL cannot be read, but they are pictures: listing them gets them reported.
_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".tif", ".tiff", ".bmp"),
    *(".avif", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm", ".heic", ".heif", ".jxl"),
)


def find_pictures(path: FilePath) -> Iterator[str | PictureError]:
    """Walk a folder and its subfolders lazily, each in order of name.

    A picture is a file that has a picture's extension or starts like one. Hidden entries and
    ``__MACOSX`` are skipped. Links are followed, but none that leads back up, and no folder is
    entered twice.

    Parameters
    ----------
    path : str or path-like
        A folder. Anything else is yielded as it is.

    Yields
    ------
    str or PictureError
        A picture's path, or an error for a folder that cannot be listed. If there is nothing else
        to yield, an error that says so.
    """
    root = os.fspath(path)
    if not os.path.isdir(root):
        yield root
        return
    found = _walk(root, set(Path(os.path.realpath(root)).parents))
    yield next(found, PictureError(f"{root}: no pictures in this folder"))
    yield from found


def _walk(folder: str, seen: set[Path]) -> Iterator[str | PictureError]:
    if (place := Path(os.path.realpath(folder))) in seen:
        return
    seen.add(place)
    try:
        names, subfolders = _list(folder)
    except OSError as error:
        yield PictureError(f"{folder}: {error.strerror}")
        return
    prefix = os.path.join(folder, "")
    for name in names:
        if name in subfolders:
            yield from _walk(prefix + name, seen)
        elif name.lower().endswith(_EXTENSIONS) or _starts_like_picture(prefix + name):
            yield prefix + name


def _list(folder: str) -> tuple[list[str], set[str]]:
    """Give the sorted names of a folder's files and subfolders, and which are the subfolders."""
    files, subfolders = [], set()
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if not entry.is_symlink() and entry.is_file():  # the listing itself tells this
                files.append(entry.name)
            elif os.path.isdir(entry):
                subfolders.add(entry.name)
            elif os.path.isfile(entry) or not os.path.exists(entry):
                files.append(entry.name)  # a broken link gets reported; a pipe would hang
    return sorted([*files, *subfolders]), subfolders


def _starts_like_picture(path: str) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:
            return picture_format(file.read(SIGNATURE_BYTES)) is not None
    except OSError:
        return False
