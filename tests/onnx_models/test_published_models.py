import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_helpers import as_list, assert_close, runtime

import cycnn
from cycnn import nn
from cycnn.errors import ModelError

PUBLISHED = [
    "cifar_pytorch17",
    "deeplabv3_tf",
    "mnist_cntk",
    "ppocr_cls_paddle",
    "squeezenet_fp16_caffe2",
    "super_resolution",
    "tbefn_unet_tf",
    "ultraface_rfb320",
    "yolox_nano",
    "yunet_n_dynamic",
]
#: CYCNN_TEST_MODELS names folders, as PATH does, of classifiers for 3x224x224 pictures.
FOLDERS = filter(None, os.environ.get("CYCNN_TEST_MODELS", "").split(os.pathsep))
EXPORTED = [file for folder in FOLDERS for file in sorted(Path(folder).glob("*.onnx"))]


def check_model(source, shape, path, rng, dtype=np.float32, tolerance=2e-4):
    x = rng.random((3, *shape[1:])).astype(dtype)
    reference = runtime(source)
    samples = [reference(x[index : index + 1]) for index in range(3)]
    expected = [np.concatenate(parts) for parts in zip(*samples, strict=True)]
    model = cycnn.load(source)
    cycnn.save(model, path)
    onnx.checker.check_model(path, full_check=True)
    saved = cycnn.load(path)
    for candidate in (model, saved):
        assert_close(candidate(x[:1]), samples[0], tolerance)
        assert_close(candidate(x), expected, tolerance)
    assert_close(runtime(path)(x.astype(np.float32)), expected, tolerance)
    assert [y.shape for y in as_list(model(x[:0]))] == [y[:0].shape for y in expected]
    assert saved.input_shapes == model.input_shapes
    np.testing.assert_equal(saved.state_dict(), model.state_dict())

    outputs = as_list(model(x[:2], training=True))
    dx = model.backward(*(rng.standard_normal(y.shape) for y in outputs))
    gradients = model.gradients()
    assert gradients.keys() == {name for name, p in model.named_parameters() if p.trainable}
    assert all(np.isfinite(gradient).all() for gradient in (dx, *gradients.values()))
    assert np.mean([gradient.any() for gradient in gradients.values()]) > 0.9


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_model(name, data, path, rng):
    manifest = json.loads((data / "onnx/manifest.json").read_text())
    (shape,) = next(entry["ran_with"] for entry in manifest if entry["name"] == name)
    precision = (np.float16, 1e-2) if "fp16" in name else ()
    check_model(data / f"onnx/{name}.onnx", shape, path, rng, *precision)


@pytest.mark.skipif(not EXPORTED, reason="CYCNN_TEST_MODELS names no folder of exported networks")
@pytest.mark.parametrize("source", EXPORTED or [None], ids=str)
def test_an_exported_network(source, path, rng):
    check_model(source, (1, 3, 224, 224), path, rng)


def test_a_recurrent_model_is_refused(data):
    with pytest.raises(ModelError, match=r"silero.*operator LSTM"):
        cycnn.load(data / "onnx/silero_vad_conv1d_lstm.onnx")


def test_open_sizes_and_their_names_are_saved(data, path, rng):
    source = data / "onnx/yunet_n_dynamic.onnx"
    cycnn.save(cycnn.load(source), path)
    before, after = (onnx.load(file).graph for file in (source, path))
    assert [*after.input, *after.output] == [before.input[0], *before.output]
    x = rng.random((2, 3, 64, 96), np.float32)
    assert_close(cycnn.load(path)(x), runtime(source)(x))


def test_a_cut_model_with_a_new_head_is_saved(data, path, rng):
    whole = cycnn.load(data / "onnx/mnist_cntk.onnx")
    model = nn.Sequential(whole.cut("Pooling160_Output_0_reshape0"), nn.Linear(256, 2))
    cycnn.save(model, path, (1, 28, 28))
    x = rng.random((3, 1, 28, 28), np.float32)
    assert_close(runtime(path)(x), model(x))
