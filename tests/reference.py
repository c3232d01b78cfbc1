"""Plain NumPy definitions of the operators, under the names and signatures of `cycnn.ops`.

They share no code with the package. Each also takes complex arrays, deciding every branch by the
real part, so the imaginary part of ``f(x + ihv) / h`` is the exact derivative of f along v.
"""

import itertools
import math

import numpy as np

PAD_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}

exp, log, sqrt, tanh = np.exp, np.log, np.sqrt, np.tanh
concatenate, matmul, gemm, broadcast_to = np.concatenate, np.matmul, np.matmul, np.broadcast_to


def each(setting, rank):
    return [int(n) for n in np.broadcast_to(setting, rank)]


def by_channel(vector, x):
    return np.reshape(vector, (-1, *[1] * (x.ndim - 2)))


def pad(x, widths, mode="zeros"):
    return np.pad(x, widths, PAD_MODES[mode])


def sides(padding, size, kernel, stride, dilation):
    """The padding before and after each spatial axis."""
    rank = len(size)
    if padding in ("same", "same_lower"):
        totals = [
            max(0, (math.ceil(n / s) - 1) * s + (k - 1) * d + 1 - n)
            for n, k, s, d in zip(size, kernel, stride, dilation, strict=True)
        ]
        return [(t // 2, t - t // 2)[:: 1 if padding == "same" else -1] for t in totals]
    numbers = np.resize(0 if padding == "valid" else padding, 2 * rank).tolist()
    return list(zip(numbers[:rank], numbers[rank:], strict=True))


def taps(kernel, stride, dilation, counts):
    """Each position in a filter, with the index of the pixels that it meets."""
    for tap in itertools.product(*map(range, kernel)):
        axes = zip(tap, stride, dilation, counts, strict=True)
        yield tap, (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, s, d, n in axes))


def mix_channels(x, matrices):
    """Multiply each group of channels by its matrix of [outputs, inputs]."""
    groups, _, inputs = matrices.shape
    return (matrices @ x.reshape(len(x), groups, inputs, -1)).reshape(len(x), -1, *x.shape[2:])


def conv(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1, padding_mode="zeros"):
    rank, kernel = x.ndim - 2, weight.shape[2:]
    stride, dilation = each(stride, rank), each(dilation, rank)
    widths = sides(padding, x.shape[2:], kernel, stride, dilation)
    x = pad(x, [(0, 0), (0, 0), *widths], padding_mode)
    counts = (np.array(x.shape[2:]) - (np.array(kernel) - 1) * dilation - 1) // stride + 1
    grouped = weight.reshape(groups, -1, *weight.shape[1:])
    y = sum(
        mix_channels(x[pixels], grouped[(..., *tap)])
        for tap, pixels in taps(kernel, stride, dilation, counts)
    )
    return y if bias is None else y + by_channel(bias, y)


def conv_transpose(
    x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1
):
    rank, kernel = x.ndim - 2, weight.shape[2:]
    stride, dilation = each(stride, rank), each(dilation, rank)
    size = (np.array(x.shape[2:]) - 1) * stride + (np.array(kernel) - 1) * dilation + 1
    size += output_padding
    y = np.zeros((len(x), weight.shape[1] * groups, *size), np.result_type(x, weight))
    grouped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    for tap, pixels in taps(kernel, stride, dilation, x.shape[2:]):
        y[pixels] += mix_channels(x, grouped[(..., *tap)])
    crops = zip(sides(padding, size, kernel, stride, dilation), size, strict=True)
    y = y[(..., *(slice(before, n - after) for (before, after), n in crops))]
    return y if bias is None else y + by_channel(bias, y)


def linear(x, weight, bias=0):
    return x @ weight.T + bias


def largest(x, axis, keepdims=False):
    """The first of the largest elements along an axis."""
    y = np.take_along_axis(x, x.real.argmax(axis, keepdims=True), axis)
    return y if keepdims else y.squeeze(axis)


def pooling_windows(x, kernel, stride, padding, dilation, ceil_mode):
    """For each axis, each window's positions inside the picture, and its count with padding."""
    rank = x.ndim - 2
    kernel, stride, dilation = (each(s, rank) for s in (kernel, stride or kernel, dilation))
    widths = sides(padding, x.shape[2:], kernel, stride, dilation)
    for n, k, s, d, (before, after) in zip(
        x.shape[2:], kernel, stride, dilation, widths, strict=True
    ):
        rounded = math.ceil if ceil_mode else math.floor
        count = rounded((before + n + after - (k - 1) * d - 1) / s) + 1
        windows = [np.arange(k) * d + i * s - before for i in range(count)]
        yield [(w[(w >= 0) & (w < n)], (w < n + after).sum()) for w in windows if w[0] < n]


def max_pool(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False):
    axes = enumerate(pooling_windows(x, kernel_size, stride, padding, dilation, ceil_mode), 2)
    for axis, windows in reversed(list(axes)):  # rows last, so ties go to the first in row order
        x = np.stack([largest(x.take(inside, axis), axis) for inside, _ in windows], axis)
    return x


def avg_pool(x, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True):
    axes = list(pooling_windows(x, kernel_size, stride, padding, 1, ceil_mode))
    for axis, windows in enumerate(axes, 2):
        means = [
            x.take(inside, axis).sum(axis) / (padded if count_include_pad else len(inside))
            for inside, padded in windows
        ]
        x = np.stack(means, axis)
    return x


def adaptive_avg_pool(x, output_size):
    for axis, count in enumerate(each(output_size, x.ndim - 2), 2):
        n = x.shape[axis]
        windows = [range(i * n // count, math.ceil((i + 1) * n / count)) for i in range(count)]
        x = np.stack([x.take(window, axis).mean(axis) for window in windows], axis)
    return x


conv1d = conv2d = conv
conv_transpose1d = conv_transpose2d = conv_transpose
max_pool1d = max_pool2d = max_pool
avg_pool1d = avg_pool2d = avg_pool
adaptive_avg_pool1d = adaptive_avg_pool2d = adaptive_avg_pool


def standardised(x, axes, eps):
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axes, keepdims=True) + eps)


def affine(x, weight, bias):
    return x * by_channel(weight, x) + by_channel(bias, x)


def batch_norm(x, mean, variance, weight=1, bias=0, training=False, eps=1e-5):
    if training or mean is None:
        return affine(standardised(x, (0, *range(2, x.ndim)), eps), weight, bias)
    return affine((x - by_channel(mean, x)) / np.sqrt(by_channel(variance, x) + eps), weight, bias)


def group_norm(x, num_groups, weight=1, bias=0, eps=1e-5):
    y = standardised(x.reshape(len(x), num_groups, -1), 2, eps)
    return affine(y.reshape(x.shape), weight, bias)


def instance_norm(x, weight=1, bias=0, eps=1e-5):
    return group_norm(x, x.shape[1], weight, bias, eps)


def log_softmax(x, axis=-1):
    x = x - x.real.max(axis, keepdims=True)
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def maximum(a, b):
    return np.where(np.real(a) < np.real(b), b, a)


def minimum(a, b):
    return np.where(np.real(a) > np.real(b), b, a)


def absolute(x):
    return x * np.sign(x.real)


def erf(x):
    y = np.vectorize(math.erf)(x.real)
    slope = 2 / math.sqrt(math.pi) * np.exp(-(x.real**2))
    return y + 1j * slope * x.imag if np.iscomplexobj(x) else y


def clip(x, low=-math.inf, high=math.inf):
    return np.where(x.real <= low, low, np.where(x.real >= high, high, x))


def relu(x):
    return clip(x, 0)


def relu6(x):
    return clip(x, 0, 6)


def leaky_relu(x, negative_slope=0.01):
    return np.where(x.real > 0, x, negative_slope * x)


def prelu(x, weight):
    return leaky_relu(x, by_channel(weight, x))


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def silu(x):
    return x * sigmoid(x)


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * (1 + erf(x / math.sqrt(2))) / 2


def hardsigmoid(x):
    return relu6(x + 3) / 6


def hardswish(x):
    return x * hardsigmoid(x)
