import os

import pytest
from PIL import Image

import cycnn
from cycnn import nn
from cycnn.cli import main
from cycnn.vision import write_metadata

EXPLAIN = ["explain", "a.png", "--model", "m.onnx"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = nn.Sequential(nn.Conv2d(3, 2, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    write_metadata(model, labels=["cat", "dog"], preprocess="unit")
    cycnn.save(model, "m.onnx", (3, 8, 8))
    Image.new("RGB", (30, 20), "red").save("a.png")


@pytest.mark.parametrize(("options", "work"), [([], "1,944"), (["--shape", "2,3,8,8"], "3,888")])
def test_inspect(capfd, options, work):
    assert main(["inspect", "m.onnx", *options]) == 0
    assert capfd.readouterr().out.split()[-3:] == ["total", "56", work]


def test_profile(capfd):
    pytest.importorskip("matplotlib")
    assert main(["profile", "m.onnx", "--repeats", "2", "--plot", "steps.png"]) == 0
    assert "+ relu" in capfd.readouterr().out
    with Image.open("steps.png") as plot:
        assert plot.format == "PNG"


@pytest.mark.parametrize("target", ["dog", "1"])
def test_explain(capfd, target):
    assert main([*EXPLAIN, "--out", "heat.jpg", "--target", target]) == 0
    assert capfd.readouterr().out.startswith("dog (class 1")
    with Image.open("heat.jpg") as heat:
        assert (heat.format, heat.size) == ("JPEG", (30, 20))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "none.onnx"], "none.onnx: No such file"),
        (["inspect", "m.onnx", "--shape", "1,3", "--shape", "1,3"], "so 1, got 2"),
        (["profile", "m.onnx", "--shape", "1,3,9"], "got (1, 3, 9)"),
        ([*EXPLAIN, "--out", "./a.png"], "would overwrite"),
        ([*EXPLAIN, "--out", "b.png", "--layer", "\x1b"], r"named '\x1b'"),
        (["explain", "m.onnx", "--model", "m.onnx", "--out", "b.png"], "cycnn: m.onnx: "),
    ],
)
def test_failures_say_why_and_write_nothing(capfd, arguments, message):
    assert main(arguments) == 2
    assert message in capfd.readouterr().err
    assert sorted(os.listdir()) == ["a.png", "m.onnx"]
