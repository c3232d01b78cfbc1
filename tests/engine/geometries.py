"""Random valid geometries, each as an operator's name, its operands' shapes and its settings."""

import numpy as np


def numbers(rng, low, high, count=None):
    drawn = rng.integers(low, np.add(high, 1), count).tolist()
    return tuple(drawn) if count else drawn


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _filters(rng):
    rank, groups = pick(rng, 1, 2, 2, 2), pick(rng, 1, 1, 1, 2, 3, 9)
    inputs, outputs = (pick(rng, 1, numbers(rng, 1, 40 // groups)) for _ in range(2))
    kernel = pick(rng, (3,) * rank, numbers(rng, 1, 5, rank))
    stride, dilation = (pick(rng, (1,) * rank, numbers(rng, 1, 3, rank)) for _ in range(2))
    settings = {"stride": stride, "dilation": dilation, "groups": groups}
    return rank, inputs, outputs, kernel, (np.array(kernel) - 1) * dilation + 1, settings


def random_conv(rng):
    rank, inputs, outputs, kernel, span, settings = _filters(rng)
    padding, groups = numbers(rng, 0, 3, rank), settings["groups"]
    least = np.maximum(span - 2 * np.array(padding), 1)
    x = (numbers(rng, 1, 3), inputs * groups, *numbers(rng, least, least + 12, rank))
    shapes = x, (outputs * groups, inputs, *kernel), (outputs * groups,)
    return f"conv{rank}d", shapes[: pick(rng, 2, 3)], settings | {"padding": padding}


def random_conv_transpose(rng):
    rank, inputs, outputs, kernel, span, settings = _filters(rng)
    size, stride, groups = (
        numbers(rng, 1, 8, rank),
        np.array(settings["stride"]),
        settings["groups"],
    )
    full = (np.array(size) - 1) * stride + span
    settings["padding"] = numbers(rng, 0, np.minimum((full - 1) // 2, 4), rank)
    settings["output_padding"] = numbers(rng, 0, stride - 1, rank)
    x = (numbers(rng, 1, 3), inputs * groups, *size)
    shapes = x, (inputs * groups, outputs, *kernel), (outputs * groups,)
    return f"conv_transpose{rank}d", shapes[: pick(rng, 2, 3)], settings


def random_pool(rng):
    rank, kind = pick(rng, 1, 2, 2), pick(rng, "max", "max", "avg", "avg", "adaptive_avg")
    kernel = np.array(numbers(rng, 1, 4, rank))
    settings = {
        "kernel_size": tuple(kernel.tolist()),
        "stride": numbers(rng, 1, 3, rank),
        "padding": numbers(rng, 0, kernel // 2, rank),
        "ceil_mode": pick(rng, False, True),
    }
    if kind == "max":
        settings["dilation"] = numbers(rng, 1, 2, rank)
    elif kind == "avg":
        settings["count_include_pad"] = pick(rng, False, True)
    span = (kernel - 1) * settings.get("dilation", 1) + 1
    x = (numbers(rng, 1, 3), numbers(rng, 1, 35), *numbers(rng, span, span + 9, rank))
    if kind == "adaptive_avg":
        settings = {"output_size": numbers(rng, 1, 7, rank)}
    return f"{kind}_pool{rank}d", (x,), settings
