import re

import pytest

import cycnn
from cycnn import nn
from cycnn.training import History


def text_of(html):
    return re.sub("<[^>]*>", "", html)


def test_a_model_folds_below_its_top_level_and_counts_what_is_frozen():
    body = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)).freeze()
    html = nn.Sequential(body, nn.ReLU(), nn.Linear(8, 2))._repr_html_()
    assert [" open" in tag for tag in re.findall("<details[^>]*>", html)] == [True, False]
    assert text_of(html).startswith("Sequential 258 parameters, 240 frozen0: Sequential 240 ")
    assert "16 parameters, frozen1: ReLU 2: Linear(" in text_of(html)


def test_a_model_keeps_names_and_settings_as_text():
    model = nn.Module()
    model.layers = {"<script>\x1b": nn.GELU("<img>")}
    model.layers["<script>\x1b"].parent = model
    assert r"layers.&lt;script&gt;\x1b: GELU(approximate=&#x27;&lt;img&gt;" in text_of(
        model._repr_html_()
    )


def test_a_loaded_model_shows_its_inputs_and_outputs(tmp_path):
    cycnn.save(nn.Conv2d(3, 8, 3), tmp_path / "m.onnx", (3, 5, 5))
    shown = text_of(cycnn.load(tmp_path / "m.onnx")._repr_html_())
    assert re.fullmatch(r"OnnxModel\(\w+: \(\w+, 3, 5, 5\) -&gt; \w+\) 224 parameters", shown)


@pytest.mark.parametrize(
    ("history", "last"),
    [
        (History([2, 1], [0.5, 0.7], [0.9, 0.8], [0.1, 0.1]), "best: 1 2.0000 0.5000 90.00% 0.1"),
        (History([2, 1], lr=[0.1, 0.05]), "last: 2 1.0000 0.05"),
        (History(), "none"),
    ],
)
def test_a_history_ends_with_its_best_or_last_epoch(history, last):
    assert str(history).splitlines()[-1].split() == last.split()
    assert history._repr_html_().count("<tr>") == history.epochs + 2
