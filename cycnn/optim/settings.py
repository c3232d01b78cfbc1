"""Checks on the numbers that configure training."""

import math
import reprlib
from numbers import Integral, Real

from cycnn.errors import SettingError


def require_number(
    name: str, value: object, low: float = 0, high: float = math.inf, ends: str = "[)"
) -> None:
    """Refuse all but a number in an interval, whose `ends` are written as in mathematics."""
    if isinstance(value, Real):
        number = float(value)
        above = number >= low if ends[0] == "[" else number > low
        if above and (number <= high if ends[1] == "]" else number < high):
            return
    interval = f"{ends[0]}{low}, {high}{ends[1]}"
    raise SettingError(f"{name} must be a number in {interval}, not {reprlib.repr(value)}")


def require_count(name: str, value: object) -> None:
    """Refuse all but a whole number of at least 1."""
    if not isinstance(value, Integral) or int(value) < 1:
        raise SettingError(f"{name} must be a whole number of at least 1, not {value!r}")
