import numpy as np
import pytest

from cycnn import Trainer, nn, ops, optim
from cycnn.errors import CycnnError
from cycnn.training import BinaryCrossEntropyLoss, CrossEntropyLoss


class Offset(nn.Module):
    """Its weight's gradient is the loss's gradient at the output."""

    def __init__(self, shape):
        super().__init__()
        self.weight = nn.Parameter(np.zeros(shape), dtype=np.float64)

    def forward(self, x):
        return x + self.weight


def loss_and_gradient(loss, z, targets, *tail):
    offset = Offset(z.shape).astype(z.dtype)
    value = Trainer(nn.Sequential(offset, *tail), optim.SGD(1), loss).step(z, targets)
    return value, -offset.weight.data


def differences(function, z):
    nudges = np.eye(z.size).reshape(-1, *z.shape) * 1e-6
    return np.reshape([function(z + d) - function(z - d) for d in nudges], z.shape) / 2e-6


def cross_entropy(z, labels, weight=(1, 1, 1), smoothing=0):
    z, labels, weight = np.moveaxis(z, 1, -1).reshape(-1, 3), labels.ravel(), np.array(weight)
    costs = weight * (np.log(np.exp(z).sum(1, keepdims=True)) - z)
    total = (1 - smoothing) * costs[range(len(z)), labels].sum() + smoothing / 3 * costs.sum()
    return total / weight[labels].sum()


def binary(z, t, weight=1):
    p = 1 / (1 + np.exp(-z))
    return -np.mean(weight * t * np.log(p) + (1 - t) * np.log(1 - p))


@pytest.mark.parametrize("shape", [(6, 3), (2, 3, 5), (2, 3, 2, 4)])
@pytest.mark.parametrize("weight", [None, (0.5, 2, 0)])
@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("tail", [[], [nn.Softmax()], [nn.LogSoftmax()]])
def test_cross_entropy(rng, shape, weight, smoothing, tail):
    z, labels = rng.normal(size=shape), rng.integers(3, size=shape[:1] + shape[2:])

    def reference(z):
        return cross_entropy(z, labels, weight or (1, 1, 1), smoothing)

    value, gradient = loss_and_gradient(CrossEntropyLoss(weight, smoothing), z, labels, *tail)
    assert value == pytest.approx(reference(z))
    np.testing.assert_allclose(gradient, differences(reference, z), atol=1e-7)


@pytest.mark.parametrize(
    ("loss", "reference", "tail"),
    [
        ("binary_cross_entropy", binary, []),
        ("binary_cross_entropy", binary, [nn.Sigmoid()]),
        (BinaryCrossEntropyLoss([2, 0.5]), lambda z, t: binary(z, t, np.array([[2], [0.5]])), []),
        ("mse", lambda z, t: np.mean((z - t) ** 2), []),
        ("l1", lambda z, t: np.mean(abs(z - t)), []),
        (lambda y, t: ops.exp(y * t), lambda z, t: np.mean(np.exp(z * t)), []),
    ],
)
def test_elementwise_losses(rng, loss, reference, tail):
    z, t = rng.normal(size=(4, 2, 3)), rng.random((4, 2, 3))
    z[0, 0, 0] = 0  # where the stable form of the logistic loss has its seam
    value, gradient = loss_and_gradient(loss, z, t, *tail)
    assert value == pytest.approx(reference(z, t))
    np.testing.assert_allclose(gradient, differences(lambda z: reference(z, t), z), atol=1e-7)


def test_weighted_smoothed_cross_entropy_is_pytorchs(rng):
    torch = pytest.importorskip("torch")
    z, labels, weight = rng.normal(size=(3, 3, 4, 2)), rng.integers(3, size=(3, 4, 2)), [1.0, 3, 2]
    leaf = torch.tensor(z, requires_grad=True)
    expected = torch.nn.functional.cross_entropy(
        leaf, torch.tensor(labels), torch.tensor(weight).double(), label_smoothing=0.1
    )
    expected.backward()
    value, gradient = loss_and_gradient(CrossEntropyLoss(weight, 0.1), z, labels)
    assert value == pytest.approx(expected.item())
    np.testing.assert_allclose(gradient, leaf.grad, atol=1e-12)


@pytest.mark.parametrize(
    ("loss", "tail", "targets", "value", "gradient"),
    [
        ("cross_entropy", nn.Softmax(), [1], 1000, [[1, -1]]),
        ("binary_cross_entropy", nn.Sigmoid(), [[0, 1]], 500, [[0.5, -0.5]]),
    ],
)
def test_a_saturated_output_still_learns(loss, tail, targets, value, gradient):
    found = loss_and_gradient(loss, np.float32([[500, -500]]), targets, tail)
    assert found[0] == value
    np.testing.assert_allclose(found[1], gradient)


def test_flat_targets_of_one_output_are_not_broadcast():
    z = np.array([[1.0], [5.0]])
    assert loss_and_gradient("mse", z, [1, 3])[0] == 2


@pytest.mark.parametrize(
    ("loss", "outputs", "targets", "message"),
    [
        ("cross_entropy", 3, [0, 3], "label 3 is out of range"),
        ("cross_entropy", 3, [-1, 0], "label -1 is out of range"),
        ("cross_entropy", 3, [0.0, 1.0], "whole class numbers"),
        ("cross_entropy", 3, np.eye(3, dtype=int)[:2], r"labels of shape \(2,\)"),
        ("cross_entropy", 3, [0, 1, 2], "2 samples but 3 targets"),
        ("cross_entropy", 3, ["a", "b"], "numbers"),
        ("cross_entropy", 1, [0, 0], "binary_cross_entropy"),
        ("binary_cross_entropy", 1, [0, 255], "target 255 is out of"),
        ("binary_cross_entropy", 1, [0, np.nan], "target nan is out of"),
        ("mse", 2, [0, 1], r"targets of shape \(2, 2\)"),
        (CrossEntropyLoss([1, 2]), 3, [0, 1], "weight has 2 numbers"),
        (lambda y, t: 1.0, 3, [0, 1], "traced value"),
        ("hinge", 3, [0, 1], "unknown loss 'hinge'"),
        (CrossEntropyLoss, 3, [0, 1], "unknown loss"),
    ],
)
def test_bad_targets_and_losses(loss, outputs, targets, message):
    with pytest.raises(CycnnError, match=message):
        loss_and_gradient(loss, np.zeros((2, outputs)), targets)


def test_labels_are_checked_at_every_step():
    trainer, x = Trainer(nn.Linear(2, 2)), np.ones((1, 2))
    trainer.step(x, [1])
    with pytest.raises(CycnnError, match="label 2"):
        trainer.step(x, [2])


def test_binary_cross_entropy_refuses_a_softmax():
    with pytest.raises(CycnnError, match="softmax"):
        loss_and_gradient("binary_cross_entropy", np.zeros((2, 2)), np.eye(2), nn.Softmax())


@pytest.mark.parametrize("settings", [{"weight": [1, -1]}, {"weight": [0]}, {"label_smoothing": 2}])
def test_bad_loss_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        CrossEntropyLoss(**settings)
