"""Layers in training: gradients, statistics, dropout, and results that ignore the thread count."""

import numpy as np
import pytest
import reference
from geometries import random_conv, random_conv_transpose, random_pool
from numpy.testing import assert_allclose, assert_array_equal
from small_networks import PLAIN_LAYERS, Residual, face_network, pictures, randomised
from tester import Formula, assert_close, described

import cycnn
from cycnn import nn
from cycnn.errors import CycnnError, ShapeError

PICTURES, SIGNALS = (3, 4, 6, 7), (3, 4, 11)
LAYERS = {
    **dict.fromkeys(PLAIN_LAYERS, (PICTURES,)),
    "Linear": (PICTURES, 7, 5),
    "Conv2d": (PICTURES, 4, 6, (3, 2), (2, 1), 1, (1, 2), 2),
    "Conv1d": (SIGNALS, 4, 5, 3, 2, 2),
    "ConvTranspose2d": (PICTURES, 4, 6, 3, 2, 1, 1, 2),
    "ConvTranspose1d": (SIGNALS, 4, 5, 4, 3, 1),
    "MaxPool2d": (PICTURES, 3, 2, 1),
    "MaxPool1d": (SIGNALS, 3, 2, 1),
    "AvgPool2d": (PICTURES, 3, 2, 1),
    "AvgPool1d": (SIGNALS, 3, 2, 1),
    "AdaptiveAvgPool2d": (PICTURES, (4, 3)),
    "AdaptiveAvgPool1d": (SIGNALS, 4),
    "BatchNorm2d": (PICTURES, 4),
    "BatchNorm1d": (SIGNALS, 4),
    "GroupNorm": (PICTURES, 2, 4),
    "InstanceNorm2d": (PICTURES, 4),
    "Upsample": (PICTURES, (9, 5), None, "bilinear"),
}


def check_by_central_differences(model, shape, rng, step=1e-6):
    def loss(x):
        cycnn.manual_seed(0)  # dropout must drop the same elements
        return np.vdot(model(x, training=True), dy)

    def loss_at(name, change):
        if name == "input":
            return loss(x + change)
        parameter = dict(model.named_parameters())[name]
        parameter.data = state[name] + change
        moved = loss(x)
        parameter.data = state[name]
        return moved

    state = randomised(model.astype(np.float64), rng).state_dict()
    x, dy = rng.standard_normal(shape) * 3, rng.standard_normal(model.output_shape(shape))
    loss(x)
    found = {"input": model.backward(dy)} | model.gradients()
    assert found.keys() == {"input", *(name for name in state if "running" not in name)}
    for name, gradient in found.items():
        change = rng.standard_normal(gradient.shape) * step
        slope = (loss_at(name, change) - loss_at(name, -change)) / (2 * step)
        assert np.vdot(gradient, change) / step == pytest.approx(slope, rel=1e-5, abs=1e-6), name


@pytest.mark.parametrize("name", LAYERS)
def test_layer_by_central_differences(name, rng):
    shape, *settings = LAYERS[name]
    check_by_central_differences(getattr(nn, name)(*settings), shape, rng)


@pytest.mark.parametrize("name", LAYERS)
def test_layer_matches_its_namesake_in_pytorch(name, rng):
    torch = pytest.importorskip("torch")
    shape, *settings = LAYERS[name]
    settings = [1] if "Softmax" in name else settings
    ours = randomised(getattr(nn, name)(*settings).astype(np.float64), rng)
    theirs = getattr(torch.nn, name)(*settings).double().eval()
    theirs.load_state_dict({key: torch.tensor(array) for key, array in ours.state_dict().items()})
    x = rng.standard_normal(shape) * 3
    assert_close(ours(x), theirs(torch.tensor(x)).detach().numpy())


def test_residual_block_by_central_differences(rng, isa):
    check_by_central_differences(nn.Sequential(Residual(4), Residual(4)), PICTURES, rng)


def test_a_layer_used_twice_sums_its_gradients(rng):
    block = Residual(4)
    check_by_central_differences(nn.Sequential(block, nn.MaxPool2d(2), block), PICTURES, rng)


@pytest.mark.parametrize("geometry", [random_conv, random_conv_transpose, random_pool])
def test_random_geometries_match_pytorch(geometry, rng):
    torch = pytest.importorskip("torch")
    for _ in range(60):
        name, shapes, settings = geometry(rng)
        arrays = [rng.standard_normal(shape) for shape in shapes]
        tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
        wanted = getattr(torch.nn.functional, name)(*tensors, **settings)
        dy = rng.standard_normal(wanted.shape)
        wanted.backward(torch.tensor(dy))
        model = Formula(lambda F, *xs, name=name, given=settings: getattr(F, name)(*xs, **given))
        with described((name, shapes, settings)):
            assert_close(getattr(reference, name)(*arrays, **settings), wanted.detach().numpy())
            assert_close(model(*arrays, training=True), wanted.detach().numpy())
            found = model.backward(dy)
            for got, tensor in zip(found if len(arrays) > 1 else [found], tensors, strict=True):
                assert_close(got, tensor.grad.numpy(), name="a gradient")


def test_running_statistics_follow_training_calls_alone(rng):
    layer, mean, variance = nn.BatchNorm2d(5, momentum=0.25), np.zeros(5), np.ones(5)
    for _ in range(3):
        x = pictures(rng, 2, 5, 3, 4) * 2 + 1
        assert_close(layer(x), reference.batch_norm(x, mean, variance))
        assert_close(layer(x, training=True), reference.batch_norm(x, None, None))
        mean += 0.25 * (x.mean((0, 2, 3)) - mean)
        variance += 0.25 * (x.var((0, 2, 3), ddof=1) - variance)
        assert_close(layer.running_mean.data, mean)
        assert_close(layer.running_var.data, variance)


def test_dropout_is_fresh_scaled_and_only_in_training():
    layer, x = nn.Dropout(0.25), np.ones((100, 200), np.float32)
    first, second = layer(x, training=True), layer(x, training=True)
    assert_allclose(np.unique(first), [0, 4 / 3])
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.02)
    assert (first + second == 0).mean() == pytest.approx(0.25**2, abs=0.02)
    assert_array_equal(layer.backward(x), second)
    assert_array_equal(layer(x), x)


def mixed_network():
    return nn.Sequential(
        *(nn.Conv2d(3, 24, 5, padding=2), nn.GroupNorm(3, 24), nn.PReLU(24), Residual(24)),
        *(nn.Conv2d(24, 24, 3, 2, groups=24), nn.Conv2d(24, 70, 1), nn.GELU(), nn.Dropout(0.1)),
        *(nn.ConvTranspose2d(70, 5, 3, 2), nn.MaxPool2d(3, 2), nn.Flatten()),
        *(nn.Linear(1125, 90), nn.Softmax()),
    )


@pytest.mark.parametrize(("network", "side"), [(face_network, 128), (mixed_network, 32)])
def test_training_is_bit_identical_at_any_thread_count(network, side, rng, isa):
    def trained(threads):
        cycnn.set_num_threads(threads)
        cycnn.manual_seed(0)
        model = network()
        for _ in range(2):
            dx = model.backward(model(x, training=True) - 1, lr=0.01)
        return {"dx": dx, "y": model(x), "one": model(x[:1])} | model.state_dict()

    x = pictures(rng, 7, 3, side, side)
    alone = trained(1)
    for threads in (2, 3):
        for name, array in trained(threads).items():
            assert np.isfinite(array).all()
            assert_array_equal(array, alone[name], err_msg=name)


def test_backward_with_a_rate_takes_one_step(rng):
    layer, x = nn.Linear(3, 2), pictures(rng, 4, 3)
    before = layer.weight.copy()
    dy = layer(x, training=True)
    assert_close(layer.backward(dy, lr=0.5), dy @ before)
    assert_close(layer.weight.data, before - 0.5 * dy.T @ x)


def test_backward_survives_what_happens_after_the_training_call(rng):
    model, x, dy = nn.Sequential(Residual(4), nn.Tanh()), *pictures(rng, 2, *PICTURES)
    model(x, training=True)
    wanted = model.backward(dy)
    model(x, training=True)[...] = 0
    x[...] = 0
    model(x)
    for _ in range(2):
        assert_array_equal(model.backward(dy), wanted)


def test_layers_chain_by_hand(rng):
    model, x, dy = Residual(4).first, *pictures(rng, 2, *PICTURES)
    model(x, training=True)
    wanted = model.backward(dy)
    for layer in model:
        x = layer(x, training=True)
    for layer in reversed(model):
        dy = layer.backward(dy)
    assert_close(dy, wanted)


def test_backward_out_of_turn_is_refused(rng):
    layer, x = nn.Linear(3, 3), pictures(rng, 4, 3)
    layer(x)
    with pytest.raises(CycnnError, match="training=True"):
        layer.backward(x)
    with pytest.raises(CycnnError, match="no gradients"):
        layer.gradients()
    layer(x, training=True)
    with pytest.raises(ShapeError, match=r"expected .*\(4, 3\), got \(2, 3\)"):
        layer.backward(x[:2])
    layer.backward(x, lr=0.1)
    with pytest.raises(CycnnError, match="weights changed"):
        layer.backward(x)
