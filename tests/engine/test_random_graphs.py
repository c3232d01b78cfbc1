"""Seeded graphs with branches, fused and with every value an output, against the reference."""

import numpy as np
import pytest
from geometries import numbers, pick
from small_networks import ACTIVATIONS
from tester import check

from cycnn.ops.conv.choice import NARROW, STENCIL, forced_tile

KINDS = ["conv"] * 3 + ["activation"] * 2 + ["norm", "pool", "add", "multiply", "join", "view"]


def random_graph(rng):
    """A function that gives every value of a graph with branches, and its weights' shapes."""
    shapes, weights, nodes = [(2, numbers(rng, 1, 20), *numbers(rng, 6, 14, 2))], {}, []

    def weight(*shape):
        name = f"w{len(weights)}"
        weights[name] = shape
        return name

    for _ in range(numbers(rng, 3, 12)):
        source = len(shapes) - pick(rng, 1, 1, 1, numbers(rng, 1, len(shapes)))
        node, shape = random_node(rng, shapes, shapes[source], weight)
        nodes.append((source, node))
        shapes.append(shape)

    def values(F, x, **given):
        found = [x]
        for source, node in nodes:
            found.append(node(F, found[source], found, given))
        return tuple(found[1:])

    return values, shapes[0], weights


def random_node(rng, shapes, shape, weight):
    """A function of the operators, its input, all earlier values and the weights; and its shape."""
    count, channels, height, width = shape
    kind = pick(rng, *KINDS)
    if kind == "conv":
        groups, side = pick(rng, 1, 1, channels), pick(rng, 1, 3, 3, 5)
        stride = pick(rng, 1, 1, 1, 2)
        outputs = pick(rng, channels, groups * numbers(rng, 1, max(2, 20 // groups)))
        w, b = weight(outputs, channels // groups, side, side), weight(outputs)
        return (
            lambda F, x, _, p: F.conv2d(x, p[w], p[b], stride, "same", groups=groups),
            (count, outputs, -(-height // stride), -(-width // stride)),
        )
    if kind == "norm":
        a, b = weight(channels), weight(channels)
        return lambda F, x, _, p: F.batch_norm(x, p[a], p[b] * p[b] + 1, p[b], p[a]), shape
    if kind == "pool" and min(height, width) > 1:
        name = pick(rng, "max_pool2d", "avg_pool2d")
        return lambda F, x, *_: getattr(F, name)(x, 2), (count, channels, height // 2, width // 2)
    if kind == "view":
        order = (0, *(1 + rng.permutation(3)).tolist())
        steps = (..., *(slice(None, None, pick(rng, 1, 1, -1, 2)) for _ in range(3)))

        def view(F, x, *_):
            return x[steps].transpose(order)

        return view, view(None, np.empty(shape)).shape
    if kind == "join":
        other = pick(rng, *(i for i, s in enumerate(shapes) if s[2:] == shape[2:]))
        joined = (count, channels + shapes[other][1], height, width)
        return lambda F, x, found, _: F.concatenate([x, found[other]], 1), joined
    other = pick(rng, *(i for i, s in enumerate(shapes) if s == shape))
    if kind == "add":
        return lambda F, x, found, _: found[other] + x, shape
    if kind == "multiply":
        return lambda F, x, found, _: x * F.sigmoid(found[other].mean((2, 3), keepdims=True)), shape
    name = pick(rng, *ACTIVATIONS)
    return lambda F, x, *_: getattr(F, name)(x), shape


@pytest.mark.parametrize("seed", range(150))
def test_random_graph_fused_unfused_and_in_float64(seed):
    rng = np.random.default_rng(seed)
    values, x, weights = random_graph(rng)

    def last(F, x, **given):
        return values(F, x, **given)[-1]

    options = {"threads": numbers(rng, 1, 3), "slack": 5, **weights}
    with forced_tile(pick(rng, None, None, 0, 2, 4, 6, NARROW, STENCIL)):
        check(last, x, gradients=False, **options)
        check(values, x, gradients=False, **options)
        check(pick(rng, last, values), x, dtype="float64", **options)
