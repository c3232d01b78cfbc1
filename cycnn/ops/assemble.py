"""Building an array from parts: concatenation, padding and interleaving."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cycnn.errors import ShapeError
from cycnn.graph import Operand, Shape, Value, constant
from cycnn.graph.operator import lift
from cycnn.ops.arithmetic import scalar
from cycnn.ops.eager import operator
from cycnn.ops.exchange import Writer, integers
from cycnn.ops.layout import (
    Rearrangement,
    Transpose,
    along,
    as_slice,
    axis_of,
    broadcast_to,
    unbroadcast,
)
from cycnn.plan import CHANNELS_LAST, Builder, View

Region = tuple[range, ...]


class Assemble(Rearrangement):
    """Each input is broadcast to its region. Together the regions cover the output once."""

    to: Shape
    regions: tuple[Region, ...]

    def shape(self, *inputs: Value) -> Shape:
        return self.to

    def indices(self, node: Value) -> list[tuple[Value, tuple[slice, ...]]]:
        return [
            (x, tuple(map(as_slice, r))) for x, r in zip(node.inputs, self.regions, strict=True)
        ]

    def gradient(self, node: Value, dy: Value) -> list[Value]:
        return [unbroadcast(dy[index], x.shape) for x, index in self.indices(node)]

    def absorb(self, node: Value, consumer: Value) -> Value | None:
        """A border of zeros passes a transpose, and becomes a convolution's own padding."""
        from cycnn.ops.conv.forward import Conv  # it pads with this module

        (x, *fills), region, op = node.inputs, self.regions[0], consumer.op
        bordered = x.shape == tuple(map(len, region)) and all(r.step == 1 for r in region)
        if not bordered or any(fill.ndim or scalar(fill) != 0 for fill in fills):
            return None
        if isinstance(op, Transpose) and op.axes == (0, 3, 1, 2):
            return embed(op(x), consumer.shape, tuple(region[axis] for axis in op.axes))
        if type(op) is not Conv or consumer.inputs[0] is not node or x.shape[:2] != self.to[:2]:
            return None
        before = np.add(op.window.before, [r.start for r in region[2:]])
        after = np.add(op.window.after, self.to[2:]) - [r.stop for r in region[2:]]
        window = op.window._replace(before=tuple(before.tolist()), after=tuple(after.tolist()))
        return replace(op, window=window)(x, *consumer.inputs[1:])

    def parts(self, node: Value) -> list[tuple[Value, tuple[slice, ...]]]:
        return [
            (x, index)
            for (x, index), region in zip(self.indices(node), self.regions, strict=True)
            if x.shape == tuple(map(len, region)) and all(r.step > 0 for r in region)
        ]

    def lower(self, node: Value, builder: Builder) -> View:
        largest = builder.read(max(node.inputs, key=lambda x: x.size))
        order = largest.order if len(largest.shape) == node.ndim else tuple(range(node.ndim))
        if node.ndim == 4 and largest.shape[1:2] == (1,):
            order = CHANNELS_LAST
        out = builder.allocate(node, order)
        for x, index in self.indices(node):
            builder.copy(builder.read(x), out.take(index))
        return out


def assemble(shape: Shape, parts: Sequence[tuple[Value, Region]]) -> Value:
    filled = [(x, region) for x, region in parts if all(region)]
    if not filled:
        return constant(np.empty(shape, parts[0][0].dtype))
    if len(filled) == 1 and all(r.step > 0 for r in filled[0][1]):
        return broadcast_to(filled[0][0], shape)
    return Assemble(shape, tuple(region for _, region in filled))(*(x for x, _ in filled))


def embed(x: Value, shape: Shape, region: Region, fill: Value | None = None) -> Value:
    """Put `x` in a region of a larger array whose other elements are `fill`, or zero."""
    fill = constant(0, x.dtype) if fill is None else fill
    if not x.size:
        return broadcast_to(fill, shape)
    parts = [(x, region)]
    for axis, taken in enumerate(region):
        low, high, step = min(taken[0], taken[-1]), max(taken[0], taken[-1]), abs(taken.step)
        gaps = [range(low + phase, high, step) for phase in range(1, min(step, high - low))]
        for gap in (range(low), *gaps, range(high + 1, shape[axis])):
            parts.append((fill, (*region[:axis], gap, *map(range, shape[axis + 1 :]))))
    return assemble(shape, parts)


class Concatenate(Rearrangement):
    axis: int

    def shape(self, *inputs: Value) -> Shape:
        before, after = inputs[0].shape[: self.axis], inputs[0].shape[self.axis + 1 :]
        if any(x.shape != (*before, *x.shape[self.axis :][:1], *after) for x in inputs) or any(
            x.ndim != inputs[0].ndim for x in inputs
        ):
            shapes = " and ".join(str(x.shape) for x in inputs)
            raise ShapeError(f"cannot concatenate {shapes} along axis {self.axis}")
        return (*before, sum(x.shape[self.axis] for x in inputs), *after)

    def compute(self, *arrays: np.ndarray) -> np.ndarray:
        return np.concatenate(arrays, self.axis)

    def expand(self, node: Value) -> Value:
        parts, start = [], 0
        for x in node.inputs:
            region = list(map(range, x.shape))
            region[self.axis] = range(start, start := start + x.shape[self.axis])
            parts.append((x, tuple(region)))
        return assemble(node.shape, parts)

    def to_onnx(self, node: Value, writer: Writer) -> str:
        return writer.node("Concat", *node.inputs, axis=self.axis)


@operator
def concatenate(arrays: Sequence[Operand], axis: int = 0) -> Value:
    """Join arrays along an axis. Their producers write straight into the result where they can."""
    if not len(arrays):
        raise ShapeError("there is nothing to concatenate")
    parts = lift(*arrays)
    return Concatenate(axis_of(axis, parts[0].ndim))(*parts)


#: PyTorch's names for the padding modes, and ONNX's.
PAD_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def check_pad_mode(mode: str) -> None:
    if mode not in PAD_MODES:
        raise ShapeError(f"the padding mode must be one of {', '.join(PAD_MODES)}, not {mode!r}")


class Pad(Rearrangement):
    """Takes the array and the number to fill with."""

    widths: tuple[tuple[int, int], ...]
    mode: str

    def shape(self, x: Value, fill: Value) -> Shape:
        if len(self.widths) != x.ndim or any(min(pair) < 0 for pair in self.widths):
            raise ShapeError(f"cannot pad {x.shape} by {self.widths}")
        for size, pair in zip(x.shape, self.widths, strict=True):
            most = {"reflect": size - 1, "wrap": size, "edge": size and max(pair)}.get(self.mode)
            if most is not None and any(pair) and max(pair) > most:
                raise ShapeError(f"{self.mode} padding of {max(pair)} is too wide for {x.shape}")
        return tuple(size + sum(pair) for size, pair in zip(x.shape, self.widths, strict=True))

    def expand(self, node: Value) -> Value:
        x, fill = node.inputs
        if self.mode == "constant":
            region = (range(b, b + n) for n, (b, _) in zip(x.shape, self.widths, strict=True))
            return embed(x, node.shape, tuple(region), fill)
        for axis, (before, after) in enumerate(self.widths):
            size = x.shape[axis]
            head, tail = {
                "reflect": (range(before, 0, -1), range(size - 2, size - 2 - after, -1)),
                "wrap": (range(size - before, size), range(after)),
                "edge": (range(1), range(size - 1, size)),
            }[self.mode]
            sides = [(head, before), (range(size), size), (tail, after)]
            x = concatenate([_strip(x, axis, *side) for side in sides if side[1]] or [x], axis)
        return x

    def to_onnx(self, node: Value, writer: Writer) -> str:
        x, fill = node.inputs
        pads = integers(*(pair[side] for side in (0, 1) for pair in self.widths))
        return writer.node("Pad", x, pads, *[fill] * (self.mode == "constant"), mode=self.mode)


def _strip(x: Value, axis: int, positions: range, width: int) -> Value:
    shape = (*x.shape[:axis], width, *x.shape[axis + 1 :])
    return broadcast_to(x[along(axis, as_slice(positions))], shape)


@operator
def pad(
    x: Value, widths: Sequence[Sequence[int]], mode: str = "zeros", value: Operand = 0.0
) -> Value:
    """Pad each axis by ``(before, after)``.

    The mode is "zeros" (or another `value`), "reflect", "replicate" or "circular".
    """
    check_pad_mode(mode)
    fill = value if isinstance(value, Value) else constant(value, x.dtype)
    return Pad(tuple((int(b), int(a)) for b, a in widths), PAD_MODES[mode])(x, fill.reshape(()))
