"""Saves that never damage the old file, and weights in the safetensors format."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from cycnn.errors import ModelError

StrPath = str | os.PathLike[str]

_TENSOR_TYPES = {"BOOL", "F16", "F32", "F64"} | {f"{k}{n}" for k in "IU" for n in (8, 16, 32, 64)}


@contextmanager
def blaming(subject: StrPath) -> Iterator[None]:
    """Turn a failure to read into a ModelError that starts with `subject`."""
    try:
        yield
    except OSError as error:
        raise ModelError(f"{subject}: {error.strerror or error}") from error
    except MemoryError as error:
        raise ModelError(f"{subject}: it does not fit in the memory at hand") from error
    except ValueError as error:
        raise ModelError(f"{subject}: {error}") from error


def checked_size(path: StrPath) -> int:
    """The size of a file, refusing the things that are commonly found in a model's place."""
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        raise ModelError("it is a folder, not a file")
    if not stat.S_ISREG(status.st_mode):  # opening a FIFO would wait for ever
        raise ModelError("it is not a regular file")
    if not status.st_size:
        raise ModelError("the file is empty")
    with open(path, "rb") as file:
        if file.read(64).startswith(b"version https://git-lfs"):
            raise ModelError("it is a Git LFS pointer; fetch the real file with `git lfs pull`")
    return status.st_size


def write_atomically(path: StrPath, data: bytes) -> None:
    """Write `data` so that `path` holds either all of it or what it held before."""
    if os.path.exists(path) and not os.path.isfile(path):
        Path(path).write_bytes(data)  # a rename would replace the device or pipe itself
        return
    target = Path(os.path.realpath(path))
    # Not tempfile, whose files only their owner can read.
    draft = target.with_name(f".cycnn-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could keep the rename and lose the data
        os.replace(draft, target)
    except OSError as error:  # the caller has never heard of the draft
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        if os.path.exists(draft):
            draft.unlink()


def _require_room(size: int) -> None:
    """Raise MemoryError where safetensors would panic. The array is never touched."""
    np.empty(size, np.uint8)


def read_tensors(path: StrPath) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Read a safetensors file's arrays and metadata. A broken file raises ModelError."""
    from safetensors import SafetensorError, safe_open

    with blaming(path):
        _require_room(2 * checked_size(path))  # for its mapping and the arrays
        try:
            with safe_open(os.fspath(path), framework="np") as file:
                names = file.keys()
                for name in names:
                    if (kind := file.get_slice(name).get_dtype()) not in _TENSOR_TYPES:
                        raise ModelError(f"tensor {name!r} has the unsupported element type {kind}")
                return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
        except SafetensorError as error:
            raise ModelError(f"it is cut off, or not a safetensors file ({error})") from error


def write_tensors(
    path: StrPath, arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str]
) -> None:
    """Write arrays of any layout, and text metadata, to a safetensors file, atomically."""
    from safetensors.numpy import save

    # safetensors ignores strides, and np.ascontiguousarray would make a 0-d array 1-d.
    dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with blaming(path):
        _require_room(2 * sum(array.nbytes for array in dense.values()))
    write_atomically(path, save(dense, dict(metadata) or None))
