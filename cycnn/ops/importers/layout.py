"""Operators that only move elements, of any type."""

import math
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np

from cycnn.errors import ShapeError
from cycnn.graph import Value, constant
from cycnn.ops.assemble import PAD_MODES, concatenate, pad
from cycnn.ops.cold import take
from cycnn.ops.exchange import imports
from cycnn.ops.layout import along, axis_of, broadcast_shapes, broadcast_to


def listed(given: np.ndarray | None, attribute: tuple[int, ...] = ()) -> list[int]:
    """A setting that newer opsets give as an input, and older ones as an attribute."""
    if given is not None and given.size and (given.dtype.kind != "i" or given.ndim > 1):
        raise ShapeError(f"expected a list of integers, got {given.dtype} of shape {given.shape}")
    return list(attribute) if given is None else given.ravel().tolist()


def distinct_axes(axes: list[int], ndim: int) -> list[int]:
    found = [axis_of(axis, ndim) for axis in axes]
    if len(set(found)) < len(found):
        raise ShapeError(f"the axes {axes} repeat")
    return found


@imports("Identity")
def _identity(x: Value) -> Value:
    return x


@imports("Reshape")
def _reshape(x: Value, shape: np.ndarray, *, allowzero: int = 0) -> Value:
    sizes = enumerate(listed(shape))
    return x.reshape([x.shape[axis] if n == 0 and not allowzero else n for axis, n in sizes])


@imports("Flatten")
def _flatten(x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@imports("Squeeze")
def _squeeze(x: Value, given: np.ndarray | None = None, *, axes: tuple[int, ...] = ()) -> Value:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = distinct_axes(listed(given, axes), x.ndim) or ones
    if not set(dropped) <= set(ones):
        raise ShapeError(f"cannot squeeze axes {dropped} of shape {x.shape}")
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dropped])


@imports("Unsqueeze")
def _unsqueeze(x: Value, given: np.ndarray | None = None, *, axes: tuple[int, ...] = ()) -> Value:
    added, shape = listed(given, axes), list(x.shape)
    for axis in sorted(distinct_axes(added, x.ndim + len(added))):
        shape.insert(axis, 1)
    return x.reshape(shape)


@imports("Transpose")
def _transpose(x: Value, *, perm: tuple[int, ...] = ()) -> Value:
    return x.transpose(perm)


@imports("Expand")
def _expand(x: Value, shape: np.ndarray) -> Value:
    sizes = tuple(listed(shape))
    if min(sizes, default=0) < 0:
        raise ShapeError(f"cannot expand {x.shape} to {sizes}")
    return broadcast_to(x, broadcast_shapes(x.shape, sizes))


@imports("Tile")
def _tile(x: Value, repeats: np.ndarray) -> Value:
    counts = listed(repeats)
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise ShapeError(f"cannot tile {x.shape} by {counts}")
    for axis, count in reversed(list(enumerate(counts))):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        copies = broadcast_to(x.reshape(*before, 1, size, *after), (*before, count, size, *after))
        x = copies.reshape(*before, count * size, *after)
    return x


@imports("Slice")
def _slice(
    x: Value,
    given_starts: np.ndarray | None = None,
    given_ends: np.ndarray | None = None,
    given_axes: np.ndarray | None = None,
    steps: np.ndarray | None = None,
    *,
    starts: tuple[int, ...] = (),
    ends: tuple[int, ...] = (),
    axes: tuple[int, ...] = (),
) -> Value:
    first, last = listed(given_starts, starts), listed(given_ends, ends)
    chosen = distinct_axes(listed(given_axes, axes) or list(range(len(first))), x.ndim)
    strides = listed(steps) or [1] * len(first)
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(chosen, first, last, strides, strict=True):
        size = x.shape[axis] or 1
        index[axis] = slice(max(start, -size), end, max(-size, min(step, size)))
    return x[tuple(index)]


@imports("Split")
def _split(
    x: Value,
    given: np.ndarray | None = None,
    *,
    axis: int = 0,
    split: tuple[int, ...] = (),
    num_outputs: int | None = None,
    outputs: int,
) -> list[Value]:
    axis = axis_of(axis, x.ndim)
    length = x.shape[axis]
    share = -(-length // outputs)
    sizes = listed(given, split) or [*[share] * (outputs - 1), length - share * (outputs - 1)]
    if sum(sizes) != length or min(sizes) < 0 or {len(sizes), num_outputs or outputs} != {outputs}:
        raise ShapeError(f"cannot split axis {axis} of {x.shape} into {outputs} parts of {sizes}")
    return [x[along(axis, slice(*ends))] for ends in pairwise(accumulate(sizes, initial=0))]


@imports("Gather")
def _gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return take(x, indices, axis_of(axis, x.ndim))


@imports("GatherND")
def _gather_points(x: Value, indices: np.ndarray, *, batch_dims: int = 0) -> Value:
    sizes = x.shape[batch_dims : batch_dims + indices.shape[-1]]
    if indices.shape[:batch_dims] != x.shape[:batch_dims] or len(sizes) != indices.shape[-1]:
        raise ShapeError(f"indices of shape {indices.shape} do not fit {x.shape}")
    samples = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    points = np.moveaxis(np.where(indices < 0, indices + sizes, indices), -1, 0)
    depth = batch_dims + len(sizes)
    rows = np.ravel_multi_index((*samples, *points), x.shape[:depth])
    return take(x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:]), constant(rows), 0)


@imports("Concat")
def _concat(*inputs: Value, axis: int) -> Value:
    return concatenate(inputs, axis)


@imports("Pad")
def _pad(
    x: Value,
    widths: np.ndarray | None = None,
    fill: Value | None = None,
    axes: np.ndarray | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    pads: tuple[int, ...] = (),
    value: float = 0.0,
) -> Value:
    chosen = list(range(x.ndim)) if axes is None else distinct_axes(listed(axes), x.ndim)
    sizes = np.zeros((x.ndim, 2), int)
    sizes[chosen] = np.reshape(listed(widths, pads), (2, len(chosen))).T
    if (sizes.sum(1) + x.shape < 0).any():
        raise ShapeError(f"the pads {sizes.T.ravel().tolist()} crop more than all of {x.shape}")
    name = next(ours for ours, theirs in PAD_MODES.items() if theirs == mode)
    crop = tuple(slice(max(-b, 0), min(a, 0) or None) for b, a in sizes.tolist())
    if mode != "constant":
        return pad(x[crop], sizes.clip(0), name)
    # Here a crop may reach through to the other side's padding.
    return pad(x, sizes.clip(0), name, value if fill is None or not fill.size else fill)[crop]


def _through_channels_last(x: Value, split: list[int], order: list[int], to: list[int]) -> Value:
    """Copy straight into the layout that convolutions use."""
    return x.reshape(split).transpose(order).reshape(to).transpose(0, 3, 1, 2)


@imports("DepthToSpace")
def _depth_to_space(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    (count, channels, height, width), b = x.shape, blocksize
    depth = channels // b**2
    to = [count, height * b, width * b, depth]
    if mode == "DCR":
        return _through_channels_last(
            x, [count, b, b, depth, height, width], [0, 4, 1, 5, 2, 3], to
        )
    return _through_channels_last(x, [count, depth, b, b, height, width], [0, 4, 2, 5, 3, 1], to)


@imports("SpaceToDepth")
def _space_to_depth(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    (count, channels, height, width), b = x.shape, blocksize
    split = [count, channels, height // b, b, width // b, b]
    order = [0, 2, 4, 3, 5, 1] if mode == "DCR" else [0, 2, 4, 1, 3, 5]
    return _through_channels_last(x, split, order, [count, *split[2::2], channels * b * b])
