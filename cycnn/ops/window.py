"""The geometry of a sliding window, shared by convolution and pooling."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from cycnn.errors import ShapeError
from cycnn.graph import Shape, Value

Pair = tuple[int, int]
Size = int | Sequence[int]
#: A number, one for each axis, (top, left, bottom, right), "same" or "valid".
Padding = int | Sequence[int] | Sequence[Sequence[int]] | str
AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""]


class Window(NamedTuple):
    """Each field holds the rows' setting and the columns'. Negative padding crops."""

    kernel: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    before: Pair = (0, 0)
    after: Pair = (0, 0)

    @property
    def span(self) -> Pair:
        (rows, columns), (down, across) = self.kernel, self.dilation
        return (rows - 1) * down + 1, (columns - 1) * across + 1

    @property
    def padded(self) -> bool:
        return any(self.before) or any(self.after)

    def counts(self, size: Shape, ceil_mode: bool = False) -> Pair:
        """How many windows fit down and across a picture."""
        counts = []
        for axis, (stride, span) in enumerate(zip(self.stride, self.span, strict=True)):
            start = size[axis] + self.before[axis]
            room = start + self.after[axis] - span
            count = (room + (stride - 1 if ceil_mode else 0)) // stride + 1
            # Rounding up never adds a window that begins past the picture.
            counts.append(count - (ceil_mode and (count - 1) * stride >= start))
        return counts[0], counts[1]

    def positions(self, size: Shape, ceil_mode: bool = False) -> Pair:
        """The `counts`, of which none may be zero."""
        counts = self.counts(size, ceil_mode)
        if min(*counts, *size) < 1:
            raise ShapeError(
                f"a {self.span[0]}x{self.span[1]} window does not fit a {size[0]}x{size[1]} picture"
                + (" and its padding" if self.padded else "")
            )
        return counts

    def onnx_attributes(self) -> dict[str, Any]:
        return {
            "kernel_shape": self.kernel,
            "strides": self.stride,
            "dilations": self.dilation,
            "pads": (*self.before, *self.after),
        }


def sizes(name: str, setting: Size, rank: int = 2, least: int = 1) -> tuple[int, ...]:
    """One whole number for each axis, from one for all or a sequence."""
    array = np.array(setting, ndmin=1)
    numbers = tuple(array.tolist())
    if array.shape not in ((1,), (rank,)) or array.dtype.kind not in "iu" or min(numbers) < least:
        raise ShapeError(f"{name} must be 1 or {rank} whole numbers from {least} up, not {setting}")
    return numbers * (rank // len(numbers))


def pair(name: str, setting: Size, rank: int = 2, least: int = 1) -> Pair:
    """`sizes`, for two axes. A 1-D signal is a picture of one row."""
    rows, columns = (least, *sizes(name, setting, rank, least))[-2:]
    return rows, columns


def window_for(size: Shape, kernel: Size, stride: Size, dilation: Size, padding: Padding) -> Window:
    """Check and resolve a layer's settings, for an input whose spatial axes have this size."""
    rank = len(size)
    window = Window(
        pair("kernel_size", kernel, rank),
        pair("stride", stride, rank),
        pair("dilation", dilation, rank),
    )
    if not isinstance(padding, str):
        flat = np.array(padding).T.ravel()
        halves = flat.reshape(2, -1) if flat.size == 2 * rank else (flat, flat)
        before, after = (pair("padding", half.tolist(), rank, 0) for half in halves)
        return window._replace(before=before, after=after)
    if padding == "valid":
        return window
    if padding not in ("same", "same_lower"):
        raise ShapeError(f'padding must be numbers, "same" or "valid", not {padding!r}')
    down, across = (
        max((-(-n // step) - 1) * step + span - n, 0)
        for n, step, span in zip((1, *size)[-2:], window.stride, window.span, strict=True)
    )
    less, more = (down // 2, across // 2), (down - down // 2, across - across // 2)
    before, after = (less, more) if padding == "same" else (more, less)
    return window._replace(before=before, after=after)


def onnx_padding(auto_pad: AutoPad, pads: Size) -> Padding:
    return {"SAME_UPPER": "same", "SAME_LOWER": "same_lower", "VALID": "valid"}.get(auto_pad, pads)


def require_rank(x: Value, rank: int) -> None:
    """Check that `x` is a batch of signals (rank 1) or of pictures (rank 2)."""
    if x.ndim != rank + 2:
        axes = "length" if rank == 1 else "height, width"
        advice = "; x[None] adds a batch axis" if x.ndim == rank + 1 else ""
        raise ShapeError(f"expected shape (batch, channels, {axes}), got {x.shape}{advice}")


def spatial_rank(x: Value) -> int:
    if x.ndim not in (3, 4):
        raise ShapeError(f"only 1-D and 2-D windows are supported, but the input is {x.shape}")
    return x.ndim - 2


def as_pictures(x: Value) -> Value:
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], 1, x.shape[2])


def with_rank(y: Value, rank: int) -> Value:
    return y if rank == 2 else y.reshape(*y.shape[:2], y.shape[3])
