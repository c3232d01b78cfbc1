"""Label files."""

from pathlib import Path

from cycnn.errors import ModelError
from cycnn.vision.decoding import FilePath


def read_labels(path: FilePath) -> tuple[str, ...]:
    """Read a UTF-8 file with one label a line, in the order of the model's outputs.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    tuple of str

    Raises
    ------
    ModelError
        If the file cannot be read, or a blank line comes before the last label.
    """
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ModelError(f"label file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ModelError(f"label file {path}: not UTF-8 text; save it as UTF-8") from None
    labels = tuple(line.strip() for line in text.rstrip().splitlines())
    if "" in labels:  # it may stand for an unnamed class, so skipping it could shift the rest
        line = labels.index("") + 1
        raise ModelError(f"label file {path}: line {line} is blank; name its class or remove it")
    return labels
