import shutil

import numpy as np
import pytest

import cycnn
from cycnn import nn
from cycnn.cli import main
from cycnn.training import with_new_head


def train(*arguments):
    return main(["train", *map(str, arguments)])


def labels_of(model, folder):
    return [prediction.label for prediction in cycnn.Classifier.load(model).predict(folder)]


EXPECTED = ["blue"] * 7 + ["green"] * 7 + ["röd"] * 7


@pytest.fixture(params=["linear", "convolution"])
def source(request, tmp_path):
    """A classifier of five classes, in a file without a recipe."""
    pool = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    head = (*pool, nn.Linear(16, 5)) if request.param == "linear" else (nn.Conv2d(16, 5, 1), *pool)
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), *head, nn.Softmax())
    cycnn.save(model, tmp_path / "source.onnx", (3, 12, 12))
    return tmp_path / "source.onnx"


def test_training_from_nothing_is_seeded(colours, tmp_path, capsys):
    outs = tmp_path / "a.onnx", tmp_path / "b.onnx"
    for threads, out in enumerate(outs, 1):
        options = "--size", 12, "--epochs", 12, "--val", colours, "--threads", threads
        assert train(colours, "--out", out, *options) == 0
    assert "epoch 12/12" in capsys.readouterr().out
    assert labels_of(outs[0], colours) == EXPECTED
    assert outs[0].read_bytes() == outs[1].read_bytes()


@pytest.mark.parametrize("unfreeze", [[], ["--unfreeze"]])
def test_fine_tuning_a_file(colours, source, tmp_path, unfreeze):
    out = tmp_path / "out.onnx"
    assert train(colours, "--out", out, "--from", source, "--preprocess", "unit", *unfreeze) == 0
    assert labels_of(out, colours) == EXPECTED
    before, after = (cycnn.load(path).parameters()[:6] for path in (source, out))
    assert before[0].shape == (16, 3, 3, 3)
    for old, new in zip(before, after, strict=True):
        assert np.array_equal(old, new) == (old.buffer or not unfreeze)


def test_a_new_head_on_an_architecture():
    model = with_new_head(cycnn.models.create("mobilenetv3_small_100"), 4, "imagenet")
    assert [p for p in model.parameters() if p.trainable] == model.head.parameters()
    assert cycnn.Classifier(model).labels == ("0", "1", "2", "3")


def test_a_finished_checkpoint_trains_no_further(colours, tmp_path, capsys):
    out = tmp_path / "out.onnx"
    arguments = colours, "--out", out, "--size", 8, "--epochs", 2, "--checkpoint", tmp_path / "run"
    train(*arguments)
    first, _ = out.read_bytes(), capsys.readouterr()
    assert train(*arguments) == 0
    assert "epoch" not in capsys.readouterr().out
    assert out.read_bytes() == first


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--from", "source.onnx"], "--preprocess"),
        (["--from", "source.onnx", "--preprocess", "unit", "--size", 20], "--size cannot apply"),
        (["--from", "absent.onnx"], "absent.onnx"),
        (["--unfreeze"], "needs --from"),
        (["--patience", 2], "needs --val"),
        (["--val", "absent"], "absent"),
        (["--lr", "nan"], "lr must be"),
        (["--out", "absent/out.onnx"], "absent/out.onnx"),
    ],
)
def test_bad_arguments(colours, source, monkeypatch, capfd, options, message):
    monkeypatch.chdir(source.parent)
    assert train(colours, "--out", "out.onnx", *options) == 2
    out, err = capfd.readouterr()
    assert message in err
    assert "epoch" not in out
    assert not source.with_name("out.onnx").exists()


def test_one_class_is_too_few(colours, tmp_path, capsys):
    for name in ("blue", "green"):
        shutil.rmtree(colours / name)
    assert train(colours, "--out", tmp_path / "out.onnx") == 2
    assert "two class folders" in capsys.readouterr().err


def test_a_checkpoint_of_other_classes_is_refused(colours, tmp_path, capsys):
    options = "--size", 8, "--epochs", 1, "--checkpoint", tmp_path / "run"
    assert train(colours, "--out", tmp_path / "first.onnx", *options) == 0
    (colours / "blue").rename(colours / "teal")
    assert train(colours, "--out", tmp_path / "second.onnx", *options) == 2
    out, err = capsys.readouterr()
    assert out.count("resuming from") == 1
    assert "run: it was trained on other classes" in err
    assert not (tmp_path / "second.onnx").exists()


class TwoOutputs(nn.Sequential):
    def forward(self, x):
        y = super().forward(x).mean((2, 3))
        return y[:, :2], y[:, 2:]


@pytest.mark.parametrize(
    ("kind", "cause"), [(nn.Sequential, "(1, 6, 8, 8)"), (TwoOutputs, "has 2")]
)
def test_a_detector_takes_no_new_head(colours, tmp_path, capsys, kind, cause):
    source, out = tmp_path / "boxes.onnx", tmp_path / "out.onnx"
    cycnn.save(kind(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 6, 3)), source, (3, 12, 12))
    assert train(colours, "--out", out, "--from", source, "--preprocess", "unit") == 2
    message = capsys.readouterr().err
    assert "boxes.onnx: only a classifier" in message
    assert cause in message
