"""Pooling as users and ONNX files ask for it."""

from collections.abc import Sequence
from typing import Literal

from cycnn.graph import Value
from cycnn.ops.eager import operator
from cycnn.ops.exchange import imports
from cycnn.ops.pool import AdaptivePool, Pool
from cycnn.ops.window import (
    AutoPad,
    Padding,
    Size,
    Window,
    as_pictures,
    onnx_padding,
    pair,
    require_rank,
    spatial_rank,
    window_for,
    with_rank,
)


def pool(
    rank: int,
    maximum: bool,
    x: Value,
    kernel_size: Size,
    stride: Size | None,
    padding: Padding,
    dilation: Size,
    ceil_mode: bool,
    count_padding: bool,
) -> Value:
    require_rank(x, rank)
    stride = kernel_size if stride is None else stride
    window = window_for(x.shape[2:], kernel_size, stride, dilation, padding)
    x = as_pictures(x)
    ceil_mode = window.positions(x.shape[2:], ceil_mode) != window.counts(x.shape[2:])
    if not (maximum or window.padded) and window.kernel == x.shape[2:]:
        return with_rank(x.mean((2, 3), True), rank)
    return with_rank(Pool(maximum, window, ceil_mode, count_padding and window.padded)(x), rank)


@operator
def max_pool2d(
    x: Value,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Padding = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Value:
    """The maximum of each window, or NaN if it holds one. Padding is ignored, not zeros."""
    return pool(2, True, x, kernel_size, stride, padding, dilation, ceil_mode, False)


@operator
def max_pool1d(
    x: Value,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Padding = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Value:
    """`max_pool2d` for signals of shape (batch, channels, length)."""
    return pool(1, True, x, kernel_size, stride, padding, dilation, ceil_mode, False)


@operator
def avg_pool2d(
    x: Value,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Value:
    """The mean of each window. What `ceil_mode` adds beyond the padding is never counted."""
    return pool(2, False, x, kernel_size, stride, padding, 1, ceil_mode, count_include_pad)


@operator
def avg_pool1d(
    x: Value,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Value:
    """`avg_pool2d` for signals of shape (batch, channels, length)."""
    return pool(1, False, x, kernel_size, stride, padding, 1, ceil_mode, count_include_pad)


@operator
def adaptive_avg_pool2d(x: Value, output_size: "int | Sequence[int | None]") -> Value:
    """Average pooling to a given height and width. None keeps the input's."""
    require_rank(x, 2)
    size = x.shape[2:]
    if isinstance(output_size, Sequence) and len(output_size) == 2:
        output_size = [n if to is None else to for n, to in zip(size, output_size, strict=True)]
    to = pair("output_size", output_size)  # type: ignore[arg-type]
    if size[0] % to[0] == 0 and size[1] % to[1] == 0:
        return avg_pool2d(x, (size[0] // to[0], size[1] // to[1]))
    return AdaptivePool(False, Window((1, 1)), to=to)(x)


@operator
def adaptive_avg_pool1d(x: Value, output_size: Size) -> Value:
    """Average pooling to a given length."""
    require_rank(x, 1)
    return with_rank(adaptive_avg_pool2d(as_pictures(x), pair("output_size", output_size, 1)), 1)


def _import_pool(op_type: str, maximum: bool) -> None:
    @imports(op_type)
    def replay(
        x: Value,
        *,
        kernel_shape: tuple[int, ...],
        auto_pad: AutoPad = "NOTSET",
        ceil_mode: int = 0,
        count_include_pad: int = 0,
        dilations: Size = 1,
        pads: Size = 0,
        storage_order: Literal[0, 1] = 0,
        strides: Size = 1,
    ) -> Value:
        padding = onnx_padding(auto_pad, pads)
        flags = bool(ceil_mode), bool(count_include_pad)
        return pool(spatial_rank(x), maximum, x, kernel_shape, strides, padding, dilations, *flags)


_import_pool("MaxPool", True)
_import_pool("AveragePool", False)
