import numpy as np
import pytest

import cycnn
from cycnn import Cut, nn
from cycnn.errors import ModelError


@pytest.fixture
def layers():
    stages = [nn.Sequential(nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3), nn.ReLU()) for _ in range(2)]
    return nn.Sequential(*stages, nn.Flatten(), nn.Linear(3 * 4 * 4, 2))


@pytest.fixture(params=["module", "file"])
def model(request, layers, tmp_path):
    if request.param == "module":
        return layers
    cycnn.save(layers, tmp_path / "m.onnx", (3, 8, 8))
    return cycnn.load(tmp_path / "m.onnx")


@pytest.fixture
def x(rng):
    return rng.standard_normal((4, 3, 8, 8), np.float32)


def test_values_by_name(model, layers, x):
    late, early = Cut(model, "1.2", "0.0")(x)
    np.testing.assert_allclose(early, layers[0][0](x), atol=1e-5)
    np.testing.assert_allclose(late, layers[:2](x), atol=1e-5)
    np.testing.assert_allclose(Cut(Cut(model, "1.2"), "model.0.0")(x), early, atol=1e-5)


def test_the_rest_need_not_fit(layers):
    assert Cut(layers, "1").output_shape((1, 3, 20, 20)) == (1, 3, 16, 16)


def test_a_trainable_backbone_leaves_the_rest_alone(model, layers, x):
    backbone, before = Cut(model, "0.2"), model.state_dict()
    dx = backbone.backward(backbone(x, training=True), lr=0.1)
    changed = {k for k, v in model.state_dict().items() if not np.array_equal(v, before[k])}
    assert {"0.0.weight", "0.1.weight", "0.1.running_mean"} <= changed
    assert all(name.startswith("0.") for name in changed)
    assert dx.any()


def test_a_frozen_backbone_under_a_new_head(model, x, tmp_path):
    tuned = nn.Sequential(Cut(model, "0.2").freeze(), nn.Flatten(), nn.Linear(108, 5))
    tuned.backward(tuned(x, training=True))
    assert set(tuned.gradients()) == {"2.weight", "2.bias"}
    assert cycnn.summary(tuned, x.shape).layers[1].name == "0.model.0.0"
    cycnn.save(tuned, tmp_path / "tuned.onnx", x.shape[1:])
    loaded = cycnn.load(tmp_path / "tuned.onnx")
    np.testing.assert_allclose(loaded(x), tuned(x), atol=1e-5)
    assert len(loaded.parameters()) == 8


@pytest.mark.parametrize("model", ["file"], indirect=True)
def test_a_cut_file_holds_only_the_weights_in_use(model):
    assert len(Cut(model, "0.2").freeze().parameters()) == 6
    assert all(p.frozen == name.startswith("0.") for name, p in model.named_parameters())


def test_bad_names(model, x):
    with pytest.raises(ModelError, match=r"named '1\.22': did you mean '1\.2'"):
        Cut(model, "1.22")(x)
    with pytest.raises(TypeError, match="one or more names"):
        Cut(model)
