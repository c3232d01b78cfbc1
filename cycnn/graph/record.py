"""Frozen dataclasses whose methods are shared, where `dataclass` would compile some for each."""

from collections.abc import KeysView
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, ClassVar, dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Record:
    """Compiling those methods for every operator would be half of the package's import time."""

    _positional: ClassVar[list[str]]
    _compared: ClassVar[list[str]]
    _defaults: ClassVar[dict[str, Any]]
    _names: ClassVar[KeysView[str]]

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` inspects a signature for one
        found = fields(dataclass(init=False, repr=False, eq=False)(cls))  # type: ignore[arg-type]
        cls._positional = [each.name for each in found if not each.kw_only]
        cls._compared = [each.name for each in found if each.compare]
        cls._defaults = {each.name: each.default for each in found if each.default is not MISSING}
        cls._names = dict.fromkeys(each.name for each in found).keys()

    def __init__(self, *values: Any, **named: Any) -> None:
        given = vars(self)
        given.update(self._defaults)
        given.update(zip(self._positional, values, strict=False), **named)
        if len(values) > len(self._positional) or given.keys() != self._names:
            raise TypeError(f"{type(self).__name__} takes {', '.join(self._names)}")
        self._key = (type(self), *map(given.get, self._compared))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._compared)
        return f"{type(self).__name__}({settings})"
