import sys

import numpy as np
import pytest

import cycnn
from cycnn import nn, ops
from cycnn.errors import CycnnError, ShapeError
from cycnn.inspection import profiling
from cycnn.ops.conv.choice import forced_tile
from cycnn.vision import Recipe, write_metadata

SHAPE = (2, 3, 10, 10)
WORK = [2 * 8 * 8 * 8 * 27, 2 * 8 * 2 * 2 * 9, 2 * 32 * 5]
HOSTILE = "<b>$x^$\x1b[2J"


@pytest.fixture
def model():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, groups=8),
        nn.Flatten(),
        nn.Linear(32, 5),
    )


class Reusing(nn.Module):
    def __init__(self, name="conv"):
        super().__init__()
        self.layers = {name: nn.Conv2d(3, 3, 1)}

    def forward(self, x):
        (layer,) = self.layers.values()
        return ops.relu(layer(layer(x)))


def test_a_summary(model):
    found = cycnn.summary(model, SHAPE)
    assert found.layers[:3] == [
        ("(input)", "float32", SHAPE, 0, 0),
        ("0", "Conv2d", (2, 8, 8, 8), 224, WORK[0]),
        ("1", "BatchNorm2d", (2, 8, 8, 8), 16, 0),
    ]
    assert (found.parameters, found.multiply_adds) == (224 + 16 + 80 + 165, sum(WORK))
    assert str(found).splitlines()[-1].split() == ["total", "485", f"{sum(WORK):,}"]


def test_a_shared_layer_has_its_weights_once_and_its_work_twice():
    rows = [(row[:2], row[3:]) for row in cycnn.summary(Reusing(), (1, 3, 2, 2)).layers[1:]]
    assert rows == [
        (("layers.conv", "Conv2d"), (12, 36)),
        (("layers.conv#2", "Conv2d"), (0, 36)),
        (("(output)", "Reusing"), (0, 0)),
    ]


def test_a_file_states_its_shape_and_names_its_operators(model, tmp_path):
    cycnn.save(model, tmp_path / "m.onnx", SHAPE[1:])
    found = cycnn.summary(cycnn.load(tmp_path / "m.onnx"))
    assert found.layers[1] == ("0", "Conv", (1, 8, 8, 8), 224, WORK[0] // 2)
    assert (found.parameters, found.multiply_adds) == (485, sum(WORK) // 2)


def test_a_recipe_or_the_caller_must_give_the_shape(model):
    with pytest.raises(ShapeError, match="give a shape"):
        cycnn.summary(model)
    with pytest.raises(ShapeError, match="expected a shape"):
        cycnn.summary(model, 1, 3, 10, 10)
    with pytest.raises(TypeError, match="expected a Module"):
        cycnn.summary("model.onnx")
    write_metadata(model, preprocess=Recipe((10, 11)))
    assert cycnn.summary(model).layers[0].shape == (1, 3, 10, 11)


def test_a_profile_ties_steps_to_layers(model, monkeypatch):
    monkeypatch.setattr(profiling, "perf_counter", iter(np.arange(1000) * 1e-6).__next__)
    with forced_tile(2):
        found = cycnn.profile(model, np.ones(SHAPE), repeats=3)
    dense = [step for step in found.steps if step.multiply_adds]
    assert [(step.layer, step.algorithm, step.multiply_adds) for step in dense] == [
        ("0", "winograd F(2x2, 3x3) + relu + max pool", WORK[0]),
        ("4", "depthwise 3x3", WORK[1]),
        ("6", "gemm", WORK[2]),
    ]
    assert dense[0].gflops == pytest.approx(2 * WORK[0] / 1000)
    assert found.seconds == pytest.approx(len(found.steps) * 1e-6)


def test_a_step_counts_the_bytes_that_it_reads_and_writes():
    x = np.ones((4, 256), np.float32)
    (step,) = cycnn.profile(nn.ReLU(), x, repeats=1).steps
    assert step.nbytes == pytest.approx(2 * x.nbytes, abs=64)  # and a few constants
    steps = cycnn.profile(nn.Linear(256, 256, bias=False), x, repeats=1).steps
    assert sum(step.nbytes for step in steps) == pytest.approx(2 * x.nbytes + 4 * 256**2, rel=0.05)


def test_a_profile_needs_inputs(model):
    with pytest.raises(ShapeError, match="batch of inputs"):
        cycnn.profile(model, np.ones((0, *SHAPE[1:])))


def test_names_stay_text():
    model = Reusing(HOSTILE)
    for table in (cycnn.summary(model, SHAPE), cycnn.profile(model, np.ones(SHAPE), repeats=1)):
        assert r"<b>$x^$\x1b[2J" in str(table)
        assert r"&lt;b&gt;$x^$\x1b[2J" in table._repr_html_()
        assert "<b>" not in table._repr_html_()


def test_a_plot_has_a_bar_for_each_step():
    pytest.importorskip("matplotlib")
    found = cycnn.profile(Reusing(HOSTILE), np.ones(SHAPE), repeats=1)
    figure = found.plot()
    assert figure._repr_png_().startswith(b"\x89PNG")  # the name is not valid as a formula
    widths = sorted(bar.get_width() for bar in figure.axes[0].patches)
    assert widths == pytest.approx(sorted(step.seconds * 1e3 for step in found.steps))


def test_a_plot_names_its_library(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(CycnnError, match="pip install matplotlib"):
        cycnn.profile(model, np.ones(SHAPE), repeats=1).plot()
