"""The errors that bad input raises. Each message names the file, layer or shape at fault."""

from cycnn.text import printable


class CycnnError(Exception):
    """The base of every error that cycnn raises on purpose."""

    def __str__(self) -> str:
        return printable(super().__str__())  # it quotes names from files, and a traceback prints it


class ShapeError(CycnnError, ValueError):
    """A shape, or a setting that decides one, does not fit."""


class DtypeError(CycnnError, TypeError):
    """An array has the wrong element type."""


class ModelError(CycnnError, ValueError):
    """A model, weights or label file is broken, or asks for something unsupported."""


class PictureError(CycnnError, ValueError):
    """A picture cannot be read."""


class SettingError(CycnnError, ValueError):
    """A setting is out of its range, or contradicts another."""


class NotFiniteError(CycnnError, FloatingPointError):
    """A training step met a loss or a gradient that is not finite, and changed nothing."""


class TooLargeError(CycnnError, MemoryError):
    """A computation needs more memory than there is."""
