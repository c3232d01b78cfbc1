import pickle

import numpy as np
import pytest

import cycnn
from cycnn import nn
from cycnn.errors import ModelError
from cycnn.models import create

# timm's parameter counts, and the name of one deep weight with its shape.
TIMM = [
    ("resnet18", 11_689_512, "layer2.0.downsample.0.weight", (128, 64, 1, 1)),
    ("resnext50_32x4d", 25_028_904, "layer1.0.conv2.weight", (128, 4, 3, 3)),
    ("mobilenetv2_100", 3_504_872, "blocks.0.0.conv_pw.weight", (16, 32, 1, 1)),
    ("mobilenetv3_small_100", 2_542_856, "blocks.5.0.conv.weight", (576, 96, 1, 1)),
    ("mobilenetv3_large_100", 5_483_032, "blocks.2.0.se.conv_reduce.weight", (24, 72, 1, 1)),
    ("efficientnet_b0", 5_288_548, "blocks.1.0.se.conv_reduce.weight", (4, 96, 1, 1)),
    ("efficientnet_b2", 9_109_994, "blocks.6.1.conv_pwl.weight", (352, 2112, 1, 1)),
]


@pytest.mark.parametrize(("architecture", "parameters", "name", "shape"), TIMM)
def test_timms_layout(architecture, parameters, name, shape):
    model = create(architecture)
    assert cycnn.summary(model, (1, 3, 224, 224)).parameters == parameters
    assert dict(model.named_parameters())[name].shape == shape


@pytest.mark.parametrize("architecture", ["resnet18", "mobilenetv2_050", "mobilenetv3_small_050"])
def test_a_new_head_trains_alone(architecture, rng):
    model = create(architecture, 7).freeze()
    x = rng.random((2, 3, 32, 40), np.float32)
    assert model(x).shape == (2, 7)
    model.head = nn.Linear(model.head.in_features, 2)
    assert getattr(model, model.head_name) is model.head
    model.backward(np.ones_like(model(x, training=True)))
    assert set(model.gradients()) == {f"{model.head_name}.weight", f"{model.head_name}.bias"}
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(x), model(x))


def test_an_unknown_architecture():
    with pytest.raises(ModelError, match=r"'vgg16' is not built in.*resnet18"):
        create("vgg16")
