"""Modules that hold other modules in order."""

from collections.abc import Iterable, Iterator, MutableSequence
from typing import Any, Self

from cycnn.nn.module import Module


class ModuleList(Module, MutableSequence[Module]):
    """A list of modules, named by their positions. A slice shares its layers with the original."""

    def __init__(self, layers: Iterable[Module] = ()) -> None:
        super().__init__()
        self._set(layers)

    def _set(self, layers: Iterable[Module]) -> None:
        layers = tuple(layers)
        for layer in layers:
            if not isinstance(layer, Module):
                raise TypeError(f"{type(self).__name__} holds modules, not {layer!r}")
        self._layers = layers

    def members(self) -> Iterator[tuple[str, Any]]:
        return ((name.removeprefix("_layers."), item) for name, item in super().members())

    def __len__(self) -> int:
        return len(self._layers)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self._layers[index]
        part = Sequential() if isinstance(self, Sequential) else ModuleList()
        part._set(self._layers[index])
        return part

    def __setitem__(self, index: Any, layer: Any) -> None:
        layers = list(self._layers)
        layers[index] = layer
        self._set(layers)

    def __delitem__(self, index: int | slice) -> None:
        layers = list(self._layers)
        del layers[index]
        self._set(layers)

    def insert(self, index: int, layer: Module) -> Self:  # type: ignore[override]
        """Put a layer before the one at `index`."""
        self[index:index] = [layer]
        return self

    def append(self, layer: Module) -> Self:  # type: ignore[override]
        """Put a layer at the end."""
        return self.insert(len(self), layer)


class Sequential(ModuleList):
    """Layers that run one after another. It can be indexed, sliced and edited like a list.

    Examples
    --------
    >>> model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten())
    >>> model = model.append(nn.Linear(8 * 6 * 6, 2))
    >>> model[:2].output_shape((1, 3, 8, 8))
    (1, 8, 6, 6)
    """

    def __init__(self, *layers: Module) -> None:
        super().__init__(layers)

    def forward(self, x: Any) -> Any:
        for layer in self._layers:
            x = layer(x)
        return x
