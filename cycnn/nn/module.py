"""The base class of layers and models."""

from collections.abc import Iterator, Mapping
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cycnn.errors import DtypeError, ModelError
from cycnn.files import read_tensors
from cycnn.graph import Parameter, Shape, current_trace
from cycnn.graph.operator import REALS
from cycnn.nn.calling import Caller, call_traced, trace_module


class Module:
    """A layer or a model. Subclasses keep layers and weights as attributes, and define `forward`.

    Calling a module traces `forward` once for each input shape, plans the graph, and from then on
    runs the plan in one native call. Setting an attribute makes it trace again; an ordinary array
    that `forward` reads is copied into the plan.

    Attributes
    ----------
    metadata : dict of str
        Saved with the model. Labels and the preprocessing recipe travel here.
    input_shapes : tuple of shapes
        What a loaded file declares, with None for open sizes.

    Examples
    --------
    >>> class Block(nn.Module):
    ...     def __init__(self, width):
    ...         super().__init__()
    ...         self.conv = nn.Conv2d(width, width, 3, padding="same")
    ...     def forward(self, x):
    ...         return ops.relu(x + self.conv(x))
    >>> Block(8)(np.zeros((1, 8, 5, 5), np.float32)).shape
    (1, 8, 5, 5)
    """

    input_shapes: tuple[tuple[int | None, ...], ...] = ()
    _revision: object = None
    _caller: Caller | None = None

    def __init__(self) -> None:
        self.metadata: dict[str, str] = {}

    def forward(self, *inputs: Any) -> Any:
        """Build the output from traced values, with `cycnn.ops` and other modules."""
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def __call__(self, *inputs: Any, training: bool = False, **options: Any) -> Any:
        """Run on arrays and return a new array, or a tuple of them.

        With `training`, batch norm uses and records the batch's statistics, dropout drops, and what
        `backward` needs is kept.
        """
        if current_trace():
            return call_traced(self, inputs, options)
        if options:
            raise TypeError(f"a call takes arrays and training=, not {', '.join(options)}=")
        return (self._caller or self._new_caller()).call(self, inputs, training)

    def backward(self, *dy: ArrayLike, lr: float | None = None) -> Any:
        """Take the output's gradient for the last training call, and return the input's.

        `gradients` then gives those of the weights. With `lr`, they also take one plain SGD step.
        """
        return (self._caller or self._new_caller()).backward(self, dy, lr)

    def gradients(self) -> dict[str, np.ndarray]:
        """The gradient of each trainable parameter, by name, from the last `backward`."""
        return (self._caller or self._new_caller()).gradients(self)

    def output_shape(self, shape: Shape, dtype: DTypeLike | None = None) -> Any:
        """The output's shape for an input's, or a tuple of shapes. Nothing is computed."""
        traced = trace_module(self, [(tuple(shape), np.dtype(dtype or self.dtype or np.float32))])
        return traced.pack([value.shape for value in traced.outputs])

    @property
    def dtype(self) -> np.dtype | None:
        """The parameters' precision, if there are any."""
        return next((parameter.dtype for parameter in self.parameters()), None)

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        """The modules directly inside this one, those in lists, tuples and dicts included."""
        return ((name, item) for name, item in self.members() if isinstance(item, Module))

    def named_modules(
        self, prefix: str = "", _outer: tuple["Module", ...] = ()
    ) -> Iterator[tuple[str, "Module"]]:
        """This module, named "", and all those inside it under their dotted names."""
        yield prefix, self
        for name, child in self.named_children():
            if not any(child is outer for outer in (*_outer, self)):  # a child may know its parent
                yield from child.named_modules(_dotted(prefix, name), (*_outer, self))

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Every weight and statistic. A shared one appears under each of its names."""
        for prefix, module in self.named_modules():
            for name, item in module.members():
                if isinstance(item, Parameter):
                    yield _dotted(prefix, name), item

    def parameters(self) -> list[Parameter]:
        """Every weight and statistic, once."""
        return list(dict.fromkeys(parameter for _, parameter in self.named_parameters()))

    def members(self) -> Iterator[tuple[str, Any]]:
        """What may hold weights, by name."""
        return _flattened("", self.__getstate__())

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy of every weight and statistic, under PyTorch's names and in its layouts."""
        return {name: parameter.copy() for name, parameter in self.named_parameters()}

    def load_state_dict(self, state: Mapping[str, ArrayLike] | str | PathLike[str]) -> None:
        """Set every weight from a mapping or a safetensors file, or else change nothing.

        Missing names, extra names and wrong shapes are all listed in one `ModelError`. PyTorch's
        ``num_batches_tracked`` counters are ignored.
        """
        source = "the state" if isinstance(state, Mapping) else str(state)
        given = state if isinstance(state, Mapping) else read_tensors(state)[0]
        own = dict(self.named_parameters())
        arrays = {
            k: np.asarray(v) for k, v in given.items() if not k.endswith("num_batches_tracked")
        }
        faults = [f"missing {name}" for name in own if name not in arrays]
        for name, array in arrays.items():
            if name not in own:
                faults.append(f"unexpected {name}")
            elif array.shape != own[name].shape or array.dtype.kind not in "fiu":
                faults.append(f"{name} is {array.dtype} {array.shape}, expected {own[name].shape}")
        if faults:
            raise ModelError(f"{source} does not fit {type(self).__name__}: {'; '.join(faults)}")
        for name, array in arrays.items():
            own[name].data = array

    def astype(self, dtype: DTypeLike) -> Self:
        """Convert the parameters to float32 or float64, in place, and return the module."""
        if np.dtype(dtype) not in REALS:
            raise DtypeError(f"a model computes in float32 or float64, not {np.dtype(dtype)}")
        for parameter in self.parameters():
            parameter.convert(dtype)
        return self

    def freeze(self, frozen: bool = True) -> Self:
        """Keep this module's weights and statistics as they are in training, and return it."""
        for parameter in self.parameters():
            parameter.frozen = frozen
        return self

    def unfreeze(self) -> Self:
        """Undo `freeze`."""
        return self.freeze(False)

    def changed(self) -> None:
        """Make every plan that includes this module be traced again."""
        vars(self)["_revision"] = Parameter.structure = object()

    def _new_caller(self) -> Caller:
        caller: Caller = vars(self).setdefault("_caller", Caller())
        return caller

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if isinstance(old, Parameter) and not (value is None or isinstance(value, Parameter)):
            old.data = value
        elif not (isinstance(old, Parameter) and value is old):  # `-=` puts the same one back
            super().__setattr__(name, value)
            if not current_trace():
                self.changed()

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self.changed()

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_caller", "_revision")}

    def settings(self) -> str:
        """The text between the brackets of a layer's `repr`."""
        return ""

    def __repr__(self) -> str:
        lines = [
            f"({name}): {child!r}".replace("\n", "\n  ") for name, child in self.named_children()
        ]
        inside = "".join(f"\n  {line}" for line in lines) + "\n" if lines else self.settings()
        return f"{type(self).__name__}({inside})"

    def _repr_html_(self) -> str:
        from cycnn.nn.outline import outline

        return outline(self)


def _dotted(prefix: str, name: object) -> str:
    return f"{prefix}.{name}" if prefix else str(name)


def _flattened(prefix: str, item: Any) -> Iterator[tuple[str, Any]]:
    yield prefix, item
    if isinstance(item, dict | list | tuple):
        for key, inner in item.items() if isinstance(item, dict) else enumerate(item):
            yield from _flattened(_dotted(prefix, key), inner)
