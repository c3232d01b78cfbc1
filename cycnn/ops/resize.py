"""Resampling along some axes: `interpolate`, and ONNX's Resize and Upsample."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from cycnn.errors import ModelError, ShapeError
from cycnn.graph import Op, Shape, Value, constant
from cycnn.graph.operator import REALS
from cycnn.ops.arithmetic import IF_POSITIVE
from cycnn.ops.blend import blend
from cycnn.ops.cold import take
from cycnn.ops.eager import operator
from cycnn.ops.exchange import Writer, imports
from cycnn.ops.layout import axis_of
from cycnn.ops.sampling import Coordinates, Filter, Mode, Rounding, Stretch
from cycnn.ops.window import Size, sizes


class Resize(Op):
    """One axis after another."""

    stretches: tuple[Stretch, ...]
    filter: Filter

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(stretch.axis for stretch in self.stretches)

    def shape(self, x: Value) -> Shape:
        new = {stretch.axis: stretch.size for stretch in self.stretches}
        return tuple(new.get(axis, size) for axis, size in enumerate(x.shape))

    def expand(self, node: Value) -> Value:
        (x,) = node.inputs
        outside = []
        # The last axis is the dearest to resample, so it goes when the array is smallest.
        shrinking = [s for s in self.stretches if s.size < x.shape[s.axis]]
        for stretch in (*shrinking, *(s for s in self.stretches[::-1] if s not in shrinking)):
            axis, length = stretch.axis, x.shape[stretch.axis]
            indices, weights = self.filter.taps(stretch, length)
            if self.filter.mode == "nearest" and x.dtype not in REALS:
                x = take(x, constant(indices[:, 0]), axis)
            else:
                terms = np.nonzero(weights)
                x = blend(x, axis, stretch.size, terms[0], indices[terms], weights[terms])
            if (beyond := self.filter.beyond(stretch, length)).any():
                outside.append(beyond.reshape(-1, *[1] * (x.ndim - axis - 1)))
        for beyond in outside:
            x = IF_POSITIVE(beyond, self.filter.extrapolation_value, x)
        return x

    def to_onnx(self, node: Value, writer: Writer) -> str | None:
        if not self.stretches:
            return None
        (x,) = node.inputs
        scales, region = np.ones(x.ndim, np.float32), np.array([[0], [1]], "f4").repeat(x.ndim, 1)
        for stretch in self.stretches:
            scales[stretch.axis], region[:, stretch.axis] = stretch.scale or 1, stretch.region
        roi = region.ravel() if self.filter.crops else None
        by_scale = all(stretch.scale for stretch in self.stretches)
        target = [scales] if by_scale else [None, writer.sizes(node.shape)]
        return writer.node("Resize", x, roi, *target, **self.filter._asdict())


def _resize(x: Value, stretches: Sequence[Stretch], filter: Filter) -> Value:
    for stretch in stretches:
        if not (x.shape[stretch.axis] and 0 < stretch.size < 2**24):
            raise ShapeError(f"cannot resize axis {stretch.axis} of {x.shape} to {stretch.size}")
    changing = [s for s in stretches if not filter.leaves_alone(s, x.shape[s.axis])]
    return Resize(tuple(sorted(changing)), filter)(x)


_MODES: dict[str, Mode] = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "bicubic": "cubic",
}


def check_settings(size: object, scale_factor: object, mode: str, align_corners: object) -> None:
    if (size is None) == (scale_factor is None):
        raise ShapeError("give either a size or a scale_factor")
    if mode not in _MODES:
        raise ShapeError(f"the mode must be one of {', '.join(_MODES)}, not {mode!r}")
    if align_corners and mode == "nearest":
        raise ShapeError('align_corners has no meaning in the mode "nearest"')


@operator
def interpolate(
    x: Value,
    size: Size | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Value:
    """Resize the axes after the batch and the channels, as PyTorch does.

    Parameters
    ----------
    x : array of shape (batch, channels, ...)
    size, scale_factor : a number, or one for each axis
        Give one of the two. An axis that keeps its size is left as it is.
    mode : "nearest", "linear", "bilinear" or "bicubic"
    align_corners : bool
        Whether the centres of the corner pixels stay in place, rather than their outer edges.

    Examples
    --------
    >>> ops.interpolate(np.float32([[[0, 4]]]), scale_factor=2, mode="linear")
    array([[[0., 1., 3., 4.]]], dtype=float32)
    """
    check_settings(size, scale_factor, mode, align_corners)
    rank = x.ndim - 2
    if rank < 1:
        raise ShapeError(
            f"expected shape (batch, channels, ...) with a spatial axis, got {x.shape}"
        )
    if size is not None:
        stretches = [Stretch(axis, n) for axis, n in enumerate(sizes("size", size, rank), 2)]
    else:
        scales = np.array(scale_factor, float).ravel()
        if scales.size not in (1, rank) or not np.isfinite(scales).all():
            raise ShapeError(f"scale_factor must be 1 or {rank} numbers, not {scale_factor}")
        stretches = [
            Stretch(axis, math.floor(x.shape[axis] * scale), None if align_corners else scale)
            for axis, scale in enumerate(np.resize(scales, rank).tolist(), 2)
        ]
        stretches = [s for s in stretches if s.size != x.shape[s.axis]]
        if any(s.scale and s.size != _scaled(x.shape[s.axis], s.scale) for s in stretches):
            stretches = [s._replace(scale=None) for s in stretches]  # a file could not hold it
    if mode == "nearest":
        return _resize(x, stretches, Filter("nearest", "asymmetric", "floor"))
    coordinates: Coordinates = "align_corners" if align_corners else "half_pixel"
    return _resize(x, stretches, Filter(_MODES[mode], coordinates))


def _scaled(length: int, scale: float) -> int:
    return math.floor(np.float32(length) * np.float32(scale))


@imports("Resize")
def _onnx_resize(
    x: Value,
    roi: np.ndarray | None = None,
    scales: np.ndarray | None = None,
    sizes: np.ndarray | None = None,
    *,
    antialias: int = 0,
    axes: tuple[int, ...] = (),
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Mode = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
    opset: int,
) -> Value:
    if opset < 11:
        return _upsample(x, roi, mode=mode)
    settings = cubic_coeff_a, exclude_outside, extrapolation_value, antialias
    filter = Filter(mode, coordinate_transformation_mode, nearest_mode, *settings)
    chosen = [axis_of(axis, x.ndim) for axis in axes or range(x.ndim)]
    lengths = [x.shape[axis] for axis in chosen]
    given = [setting for setting in (scales, sizes) if setting is not None and setting.size]
    if len(given) != 1 or given[0].shape != (len(set(chosen)),):
        raise ShapeError(f"expected either {len(chosen)} scales or as many sizes")
    factors = given[0].tolist()
    if given[0] is scales:
        new = list(map(_scaled, lengths, factors))
    elif keep_aspect_ratio_policy == "stretch":
        new, factors = list(map(int, factors)), [None] * len(chosen)
    else:
        pick = min if keep_aspect_ratio_policy == "not_larger" else max
        factor = pick(size / length for size, length in zip(factors, lengths, strict=True))
        new, factors = [int(factor * length + 0.5) for length in lengths], [factor] * len(chosen)
    regions = [(0.0, 1.0)] * len(chosen)
    if filter.crops and roi is not None and roi.size:
        regions = list(map(tuple, roi.reshape(2, len(chosen)).T.tolist()))
    return _resize(x, list(map(Stretch, chosen, new, factors, regions)), filter)


@imports("Upsample")
def _upsample(
    x: Value,
    given: np.ndarray | None = None,
    *,
    mode: Literal["nearest", "linear", "bilinear", "cubic"] = "nearest",
    scales: tuple[float, ...] = (),
) -> Value:
    factors = list(scales) if given is None else given.tolist()
    if len(factors) != x.ndim or mode == "cubic":
        raise ModelError(f"expected {x.ndim} scales, and the mode nearest or linear")
    stretches = [Stretch(a, _scaled(x.shape[a], s), s) for a, s in enumerate(factors)]
    for shrinks in (True, False):  # old runtimes round up where they shrink
        if part := [s for s, f in zip(stretches, factors, strict=True) if (f < 1) == shrinks]:
            x = _resize(x, part, Filter(_MODES[mode], "asymmetric", "ceil" if shrinks else "floor"))
    return x
