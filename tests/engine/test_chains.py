"""Layers that run together in bands of rows give the very bits of layers that run apart."""

import numpy as np
import pytest
from geometries import numbers, pick
from small_networks import Residual, randomised
from tester import described, recorded_kernels

import cycnn
from cycnn import nn
from cycnn.ops.conv.choice import forced_tile
from cycnn.plan import bands, chaining


def random_layers(rng):
    """Each can pass its rows on. Strides larger than kernels skip rows, and padding adds some."""
    layers, channels = [], 3
    for _ in range(numbers(rng, 2, 5)):
        outputs, kernel = pick(rng, 5, 16, 24, 33), pick(rng, 1, 1, 3, 3, 5)
        stride, dilation = pick(rng, (1, 1), (1, 1), (1, 1), (2, 1), (3, 1), (1, 2))
        window = kernel, stride, kernel // 2 * dilation + pick(rng, 0, 0, 0, 3), dilation
        kind = pick(rng, "dense", "dense", "depthwise", "pool", "residual")
        if kind == "dense":
            layers += [nn.Conv2d(channels, channels := outputs, *window), nn.SiLU()]
        elif kind == "depthwise":
            layers += [nn.Conv2d(channels, channels, *window, groups=channels), nn.ReLU()]
        elif kind == "pool":
            layers.append(pick(rng, nn.MaxPool2d(2, padding=1), nn.AvgPool2d(3, 2, 1)))
        else:
            layers.append(Residual(channels))
    return nn.Sequential(nn.Conv2d(3, 3, 1), *layers)


def run(model, x, threads):
    cycnn.set_num_threads(threads)
    with recorded_kernels() as kernels:
        return nn.Sequential(model)(x), kernels


def test_random_chains(isa, dtype, monkeypatch):
    rng, chained = np.random.default_rng(list(f"{isa}{dtype}".encode())), 0
    monkeypatch.setattr(bands, "BAND_BYTES", 2048)
    for _ in range(25):
        model = randomised(random_layers(rng), rng).astype(dtype)
        x = rng.standard_normal((numbers(rng, 1, 3), 3, *numbers(rng, 8, 70, 2)))
        with described(f"{model} on {x.shape}"):
            monkeypatch.setattr(chaining, "_pays", lambda *_: False)
            apart, _ = run(model, x, 1)
            monkeypatch.setattr(chaining, "_pays", lambda steps, *_: len(steps) <= 8)
            for threads in (1, 3):
                together, kernels = run(model, x, threads)
                assert np.isfinite(together).all()
                np.testing.assert_array_equal(together, apart)
                chained += "Chain" in kernels
    assert chained >= 25


@pytest.mark.parametrize("tile", [2, 4, 6])
def test_a_tile_finds_the_rows_that_pooling_leaves_over(tile, monkeypatch, rng):
    monkeypatch.setattr(chaining, "_pays", lambda *_: True)
    model = nn.Sequential(nn.Conv2d(3, 8, 1), nn.Conv2d(8, 8, 3), nn.MaxPool2d(2))
    for height in range(5, 19, 2):
        with forced_tile(tile):
            y, kernels = run(model, rng.random((2, 3, height, 400), np.float32), 1)
        assert "Chain" in kernels
        assert np.isfinite(y).all()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_wide_picture_between_two_layers_takes_no_memory(threads, rng):
    layers = nn.Conv2d(8, 96, 1), nn.Conv2d(96, 96, 3, padding=1, groups=96), nn.Conv2d(96, 8, 1)
    model, x = nn.Sequential(*layers), rng.random((1, 8, 400, 100), np.float32)
    cycnn.set_num_threads(threads)
    model(x)
    (plan,) = model._caller.plans.values()
    assert plan.forward.workspace_size < 96 * 400 * 100 * 4 / 3
