import numpy as np
import onnx
import pytest
from onnx_helpers import assert_close, runtime
from small_networks import ACTIVATIONS, PLAIN_LAYERS

import cycnn
from cycnn import nn, ops
from cycnn.errors import ModelError, ShapeError

PICTURE, SIGNAL = (4, 7, 9), (4, 11)
LAYERS = [
    *[(getattr(nn, name)(), PICTURE) for name in PLAIN_LAYERS],
    (nn.AdaptiveAvgPool1d(3), SIGNAL),
    (nn.AdaptiveAvgPool2d(1), PICTURE),
    (nn.AdaptiveAvgPool2d((3, 4)), PICTURE),
    (nn.AvgPool1d(3, 2, 1), SIGNAL),
    (nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), PICTURE),
    (nn.AvgPool2d(2, ceil_mode=True), PICTURE),
    (nn.BatchNorm1d(4), SIGNAL),
    (nn.BatchNorm1d(4), (4,)),
    (nn.BatchNorm2d(4, momentum=0.3), PICTURE),
    (nn.BatchNorm2d(4, affine=False), PICTURE),
    (nn.BatchNorm2d(4, track_running_stats=False), PICTURE),
    (nn.Conv1d(4, 6, 3, 2, 1), SIGNAL),
    (nn.Conv2d(4, 6, (2, 3), padding="same", groups=2, dilation=2), PICTURE),
    *[
        (nn.Conv2d(4, 5, 3, padding=1, bias=False, padding_mode=mode), PICTURE)
        for mode in ("reflect", "replicate", "circular")
    ],
    (nn.ConvTranspose1d(4, 3, 4, 2, 1), SIGNAL),
    (nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), PICTURE),
    (nn.ConvTranspose2d(4, 6, 2, 2, 0, 1), PICTURE),
    (nn.Flatten(0, 1), PICTURE),
    (nn.GELU("tanh"), PICTURE),
    (nn.GroupNorm(2, 4), PICTURE),
    (nn.InstanceNorm2d(4), PICTURE),
    (nn.InstanceNorm2d(4, affine=True), PICTURE),
    (nn.Linear(5, 3), (5,)),
    (nn.Linear(9, 3, bias=False), PICTURE),
    (nn.MaxPool1d(2), SIGNAL),
    (nn.MaxPool2d(3, 2, 1, ceil_mode=True), PICTURE),
    (nn.PReLU(4), PICTURE),
    (nn.Upsample(scale_factor=2), PICTURE),
    (nn.Upsample(scale_factor=1.7, mode="bicubic"), PICTURE),
    (nn.Upsample((5, 20), mode="bilinear", align_corners=True), PICTURE),
    (nn.Upsample(17, mode="linear"), SIGNAL),
    (nn.Sequential(nn.Conv2d(4, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Dropout()), PICTURE),
]


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def test_every_layer_is_listed():
    listed = {type(layer).__name__ for layer, _ in LAYERS}
    assert set(nn.__all__) - listed == {"Module", "ModuleList", "Parameter"}


@pytest.mark.parametrize(("layer", "shape"), LAYERS, ids=[type(x).__name__ for x, _ in LAYERS])
def test_a_layer_runs_elsewhere_and_loads_back_trainable(layer, shape, path, rng):
    for parameter in layer.parameters():
        parameter.data = rng.uniform(0.2, 1, parameter.shape)
    cycnn.save(layer, path, shape)
    onnx.checker.check_model(path, full_check=True)
    loaded = cycnn.load(path)
    for batch in (2, 3):
        x = rng.standard_normal((batch, *shape), np.float32)
        assert_close(runtime(path)(x), layer(x))
        assert_close(loaded(x), layer(x))

    results = []
    for model in (layer, loaded):
        cycnn.manual_seed(1)
        y = model(x, training=True)
        dx = model.backward(np.cos(np.arange(y.size)).reshape(y.shape))
        results.append({"y": y, "dx": dx, **model.state_dict()})
        results[-1] |= {f"d {name}": value for name, value in model.gradients().items()}
    assert results[0].keys() == results[1].keys()
    for name, expected in results[0].items():
        np.testing.assert_allclose(results[1][name], expected, 1e-4, 1e-4, err_msg=name)


@pytest.mark.parametrize(
    "function",
    [
        *[getattr(ops, name) for name in ACTIVATIONS],
        lambda x: (x, x + 1, x + 1),
        lambda x: x[1:, ::-1, 2],
        lambda x: x.reshape(-1, 3) @ x.reshape(-1, 3).T,
        lambda x: ops.concatenate([ops.broadcast_to(np.ones(3, "f4"), (len(x), 1, 3)), x], 1),
        lambda x: ops.where(x < 0.5, x.mean(0), abs(x) ** 1.5).max(1),
        lambda x: ops.cast(ops.cast(x * 3, np.int32), np.float32),
    ],
)
def test_the_batch_stays_open(function, path, rng):
    model = Function(function)
    cycnn.save(model, path, (2, 3))
    onnx.checker.check_model(path, full_check=True)
    x = rng.standard_normal((5, 2, 3), np.float32)
    assert_close(runtime(path)(x), model(x))
    assert_close(cycnn.load(path)(x), model(x))


def test_several_inputs_metadata_and_fixed_numbers(path, rng):
    model = Function(lambda a, b: a * np.arange(3, dtype="f4") + b)
    model.metadata["labels"] = "é"
    cycnn.save(model, path, [(3,), (1,)])
    loaded = cycnn.load(path)
    assert (loaded.metadata, loaded.parameters()) == ({"labels": "é"}, [])
    assert loaded.input_shapes == ((None, 3), (None, 1))
    a, b = rng.random((2, 3), np.float32), rng.random((2, 1), np.float32)
    assert_close(runtime(path)(a, b), model(a, b))


@pytest.mark.parametrize("function", [lambda x: x / len(x), lambda x: x[: 1 + len(x) // 100]])
def test_a_graph_that_uses_the_batch_size_is_refused_and_the_old_file_stays(function, path):
    path.write_bytes(b"old")
    with pytest.raises(ModelError, match=r"model\.onnx.*batch size"):
        cycnn.save(Function(function), path, (3,))
    assert path.read_bytes() == b"old"


def test_an_input_shape_with_a_batch_size_is_explained(path):
    with pytest.raises(ShapeError, match=r"Conv2d.*input_shape leaves out the batch"):
        cycnn.save(nn.Conv2d(3, 4, 3), path, (1, 3, 8, 8))


@pytest.mark.parametrize("shape", [None, 3, (3, None), (0, 3), (1.5,), "abc"])
def test_a_bad_input_shape(shape, path):
    with pytest.raises(ShapeError, match="input_shape"):
        cycnn.save(nn.ReLU(), path, shape)
