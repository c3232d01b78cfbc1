"""Files of format version 1 keep opening, and damaged ones never get past a clear error."""

import os

import numpy as np
import onnx
import pytest
from mutating import MODEL, try_checkpoint, try_model

import cycnn
from cycnn.errors import ModelError
from cycnn.plan import memory
from cycnn.vision import Recipe


def test_a_model_of_version_1_opens():
    """The file is a small residual network, trained on noisy pictures of three colours."""
    colours = cycnn.Classifier.load(MODEL)
    assert colours.recipe == Recipe((16, 16), "pillow-bilinear", 0.9, (0.5,), (0.5,))
    found = colours.predict(np.full((20, 30, 3), colour, np.uint8) for colour in 255 * np.eye(3))
    assert [p.label for p in found] == ["red", "grün", "blue"]
    assert [p.probability for p in found] == pytest.approx([0.99688, 0.99879, 0.99970], abs=2e-5)
    weights = dict(colours.model.named_parameters())
    assert weights["4.first.0.weight"].trainable
    assert weights["1.running_var"].buffer


def test_a_newer_model_is_refused_by_its_version(tmp_path):
    model = onnx.load(MODEL)
    (version,) = (entry for entry in model.metadata_props if entry.key == "cycnn.format")
    assert version.value == "1"
    version.value = "2"
    onnx.save(model, tmp_path / "new.onnx")
    with pytest.raises(ModelError, match=r"new\.onnx: .*version 2.*upgrade"):
        cycnn.load(tmp_path / "new.onnx")


@pytest.mark.parametrize("attempt", [try_model, try_checkpoint])
def test_mutated_files_work_or_are_refused(tmp_path, monkeypatch, attempt):
    monkeypatch.setattr(memory, "memory_at_hand", lambda: 256 << 20)
    rounds = int(os.environ.get("CYCNN_MUTATIONS", 200))
    assert 0 < sum(attempt(seed, tmp_path / "mutant") for seed in range(rounds)) < rounds
