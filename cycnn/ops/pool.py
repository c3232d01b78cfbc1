"""The operators of max, average and adaptive pooling, and of their gradient."""

from collections.abc import Callable
from dataclasses import field, replace

import numpy as np

from cycnn.errors import ShapeError
from cycnn.graph import Op, Shape, Value, constant
from cycnn.ops.arithmetic import IF_POSITIVE, SIMPLIFICATIONS, scalar
from cycnn.ops.exchange import Writer
from cycnn.ops.window import Pair, Window
from cycnn.plan import CHANNELS_LAST, PLANES, Builder, View
from cycnn.plan.bands import Bands
from cycnn.plan.blocks import Block, ceil_div, cut
from cycnn.plan.memory import require_memory

Private = Callable[[Value], bool]
_BYTES_A_SPAN = 96  # at the peak, while the tables are worked out


class Pool(Op):
    """A maximum may also take a sign for each channel, and then picks the x of largest x * sign."""

    maximum: bool
    window: Window
    ceil_mode: bool = False
    count_padding: bool = False

    @property
    def halves(self) -> bool:
        """Whether it is the plain 2x2 pooling that a convolution can do in its registers."""
        return self.window == Window((2, 2), (2, 2)) and not self.ceil_mode

    def spans(self, size: Shape) -> list[np.ndarray]:
        """For each axis and window: its first position inside, its count and its divisor."""
        tables = []
        counts = self.window.positions(size, self.ceil_mode)
        require_memory(_BYTES_A_SPAN * sum(counts), size)
        for n, count, kernel, stride, step, before, after in zip(
            size, counts, *self.window, strict=True
        ):
            starts = np.arange(count) * stride - before
            skipped = np.maximum(-(starts // step), 0)
            inside = np.minimum(-((starts - n) // step), kernel) - skipped
            if inside.min() < 1:
                raise ShapeError(f"a pooling window lies wholly in the padding of a {size} picture")
            padded = np.minimum(-((starts - n - after) // step), kernel)
            columns = starts + skipped * step, inside, padded if self.count_padding else inside
            tables.append(np.stack(columns, 1).astype(np.intp))
        return tables

    def shape(self, x: Value, *sign: Value) -> Shape:
        return (*x.shape[:2], *map(len, self.spans(x.shape[2:])))

    def gradient(self, node: Value, dy: Value) -> list[Value]:
        (x,) = node.inputs
        return [PoolGradient(self, x.shape)(dy, *([x, node] if self.maximum else []))]

    def simplify(self, node: Value, private: Private) -> Value | None:
        from cycnn.ops.norm_pool import pool_before_normalising  # which is built on this class

        return pool_before_normalising(node, private) if len(node.inputs) == 1 else None

    def specialise(self, node: Value) -> Value | None:
        """Large windows that overlap are cheaper across first, and then down."""
        (rows, columns), stride = self.window.kernel, self.window.stride[0]
        if len(node.inputs) > 1 or rows * columns < 2 * (rows + stride * columns + 2):
            return None
        plain = Window((1, 1))
        across = Window(*((one[0], own[1]) for one, own in zip(plain, self.window, strict=True)))
        down = Window(*((own[0], one[1]) for one, own in zip(plain, self.window, strict=True)))
        return replace(self, window=down)(replace(self, window=across)(*node.inputs))

    def lower(self, node: Value, builder: Builder) -> View:
        if (planes := self._lower_in_planes(node, builder)) is not None:
            return planes
        x, out = builder.read(node.inputs[0], CHANNELS_LAST), builder.allocate(node, CHANNELS_LAST)
        sign = builder.read(node.inputs[1], (0,)) if node.inputs[1:] else None
        settings = self.settings(x.shape, node.shape, builder)
        x, y = _channels_last(x, out)
        rows = self.window.stride[0], self.window.span[0], self.window.before[0]
        bands = Bands(x, y, settings[-1][:2], *rows) if type(self) is Pool else None
        builder.step("Pool", x, y, sign, None, *settings, bands=bands)
        return out

    def _lower_in_planes(self, node: Value, builder: Builder) -> View | None:
        """Long rows are pooled as they lie, unless a gradient will need them turned anyway."""
        source, *sign = node.inputs
        x, window = builder.read(source), self.window
        stride, span, before = window.stride[1], window.span[1], window.before[1]
        regular = range(ceil_div(before, stride), (x.shape[3] + before - span) // stride + 1)
        plain = type(self) is Pool and stride <= 2 and not sign and source not in builder.kept
        if not (plain and x.fits(PLANES, True) and len(regular) >= 8 * builder.kernels.lanes):
            return None
        out = builder.allocate(node, PLANES, dense=True)
        x, y = (
            view.as_shape(view.shape[0] * view.shape[1], 1, *view.shape[2:]) for view in (x, out)
        )
        *settings, (images, rows, _) = self.settings(x.shape, y.shape, builder)
        block = images, rows, y.shape[3]
        builder.step("Pool", *_channels_last(x, y), None, regular, *settings, block)
        return out

    def settings(
        self, x: Shape, y: Shape, builder: Builder
    ) -> tuple[bool, list[np.ndarray], Pair, Block]:
        pixels = y[0] * y[2] * y[3]
        vectors = x[0] * x[2] * x[3] * ceil_div(x[1], builder.kernels.lanes)
        size = ceil_div(pixels, builder.tasks(4 * vectors, pixels))
        block = cut((y[0], y[2], y[3]), min(size, max(y[3], ceil_div(pixels * 1024, vectors))))
        return self.maximum, self.spans(x[2:]), self.window.dilation, block

    def to_onnx(self, node: Value, writer: Writer) -> str | None:
        attributes = self.window.onnx_attributes() | {"ceil_mode": int(self.ceil_mode)}
        if self.ceil_mode and not self.count_padding:
            # Runtimes disagree on which windows ceil mode adds, and not on plain padding.
            (x,), window = node.inputs, self.window
            ends = (np.array(node.shape[2:]) - 1) * window.stride + window.span
            after = np.maximum(ends - x.shape[2:] - window.before, 0)
            if (after < window.kernel).all():
                attributes |= {"ceil_mode": 0, "pads": (*window.before, *after.tolist())}
        if self.maximum:
            return writer.node("MaxPool", *node.inputs, **attributes)
        attributes["count_include_pad"] = int(self.count_padding)
        return writer.node("AveragePool", *node.inputs, **attributes)


class AdaptivePool(Pool):
    """Windows of uneven sizes that divide a picture into a given number of rows and columns."""

    to: Pair = field(kw_only=True)

    def spans(self, size: Shape) -> list[np.ndarray]:
        tables = []
        require_memory(_BYTES_A_SPAN * sum(self.to), self.to)
        for n, count in zip(size, self.to, strict=True):
            starts, stops = np.arange(count) * n // count, -(-np.arange(1, count + 1) * n // count)
            tables.append(np.stack([starts, stops - starts, stops - starts], 1).astype(np.intp))
        return tables

    def to_onnx(self, node: Value, writer: Writer) -> str:
        # ONNX has no such pooling, but an average is a matrix product along each axis.
        (x,) = node.inputs
        down, across = (
            np.array([(np.arange(n) - first) // count == 0 for first, count, _ in table])
            / table[:, 2:]
            for n, table in zip(x.shape[2:], self.spans(x.shape[2:]), strict=True)
        )
        narrow = writer.node("MatMul", x, across.T.astype(x.dtype))
        return writer.node("MatMul", down.astype(x.dtype), narrow)


class PoolGradient(Op):
    """Takes the output's gradient and, for a maximum, the input and the output.

    Under a batch norm it also takes the kernel's four vectors, and finishes that gradient too.
    """

    pool: Pool
    to: Shape

    def shape(self, *inputs: Value) -> Shape:
        return self.to

    def lower(self, node: Value, builder: Builder) -> View:
        dy = builder.read(node.inputs[0], CHANNELS_LAST)
        x = dx = builder.allocate(node, CHANNELS_LAST, dense=True)
        y = dy
        if self.pool.maximum:
            x = builder.read(node.inputs[1], CHANNELS_LAST, dense=True)
            y = builder.read(node.inputs[2], CHANNELS_LAST)
        vectors = [builder.read(vector, (0,)) for vector in node.inputs[3:]]
        settings = self.pool.settings(x.shape, y.shape, builder)
        builder.step("PoolGradient", *_channels_last(x, y, dy, dx), vectors, *settings)
        return dx


def _channels_last(*views: View) -> list[View]:
    return [view.transpose(CHANNELS_LAST) for view in views]


def _gate_before_unpooling(test: Value, dx: Value, otherwise: Value) -> Value | None:
    """Only a window's maximum gets a gradient, so a ReLU under it can gate the pooled one."""
    unpools = isinstance(dx.op, PoolGradient) and len(dx.inputs) == 3
    if unpools and dx.op and dx.inputs[1] is test and scalar(otherwise) == 0:
        dy, x, y = dx.inputs
        return dx.op(IF_POSITIVE(y, dy, 0), x, y)
    return None


SIMPLIFICATIONS.setdefault("IF_POSITIVE", []).append(_gate_before_unpooling)


def channel_sums(dy: Value) -> Value:
    """A bias's gradient. If `dy` comes through max pooling, the pooled one has the same sums."""
    moved = _gate_before_unpooling(*dy.inputs) if dy.op == IF_POSITIVE else None
    dy = dy if moved is None else moved
    if not (isinstance(dy.op, PoolGradient) and dy.op.pool.maximum):
        return dy.sum((0, 2, 3))
    if dy.inputs[3:]:  # a batch norm takes any bias off again
        return constant(np.zeros(dy.shape[1], dy.dtype))
    return dy.inputs[0].sum((0, 2, 3))
