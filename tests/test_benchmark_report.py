"""The benchmarks' arithmetic, tables and page, on made-up times. No engine runs."""

import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import cycnn

if sys.platform != "linux":
    pytest.skip("the benchmarks run on Linux", allow_module_level=True)
pytest.importorskip("onnx")
sys.path.append(str(Path(__file__).parents[1]))  # last, so that an installed cycnn stays first

from benchmarks import cache, chart, floor, layers, models, page, report
from benchmarks.__main__ import SUITES
from benchmarks.memory import Usage
from benchmarks.results import BASELINE, Entry, Result

SETTING = {"CPU": "an abacus"}
TABLES = {name: suite.tables for name, suite in SUITES.items()}


def result(name, threads=1, facts=None, **times):
    entries = {
        key.replace("_", "-"): Entry(rounds, [1.5], Usage(9e6, rounds[0] * 1e9, 7e6))
        for key, rounds in times.items()
    }
    return Result(name, threads, entries, facts or {})


@pytest.fixture
def docs(tmp_path, monkeypatch):
    """A folder for the page, with results kept for every suite."""
    monkeypatch.setattr(page, "KEPT", tmp_path / "kept")
    monkeypatch.setattr(page, "DOCS", tmp_path)
    facts = {"label": "a label", "multiplies": 50e6, "peak": (100e9, "beads"), "seed": 0}
    facts |= {"way": "nn", "kind": "ReLU", "dtype": "float32"}
    times = {"cycnn": [1e-3], "cycnn_baseline": [1e-3 / 12], "mnn": [2e-3]}
    for suite, names in {
        "inference": ["face"],
        "wide": ["face batch 8", "growth face batch 16"],
        "layers": ["call ops.relu", "000 ReLU"],
        "training": ["vgg"],
        "gemm": ["8x8x8"],
        "classify": ["folder"],
        "startup": ["start face", "replan resnet18"],
        "deployment": ["idle face", "crowd face", "busy train"],
    }.items():
        page.keep(suite, SETTING, [result(n, t, facts, **times) for n in names for t in (1, 2)])
    return tmp_path


def test_the_ratio_pairs_rounds_with_the_peer_of_the_best_median():
    race = result("a", cycnn=[1, 2, 4], mnn=[3, 3, 20], ncnn=[0.1, 9, 9], cycnn_baseline=[1, 1, 1])
    assert race.fastest_peer() == "mnn"
    assert race.ratios() == [3, 1.5, 5]
    assert (race.ratio(), race.ratio(BASELINE)) == (3, 0.5)


def test_a_wrong_engine_is_named_and_not_raced():
    race = result("a", cycnn=[2], mnn=[1], ncnn=[4])
    race.entries["mnn"].error = "wrong", "see /home/someone/file"
    text = report.by_threads([race], "case")
    assert "| a | 2 s | 4 s ncnn | 2.00x |" in text
    assert "MNN (wrong): `a`" in text
    assert "/home" not in text
    race.entries["cycnn"].error = "crashed", "exit status -11"
    assert report.versus(race) == ["crashed", "4 s ncnn", "-"]


def test_the_summary_counts_and_marks_losses():
    races = [result("a", cycnn=[1], mnn=[8]), result("b", cycnn=[2], mnn=[1])]
    assert "| all | 2.00x | **0.50x** | 8.00x | 1 of 2 |" in report.summary("x", {"all": races})


@pytest.mark.parametrize(
    ("seconds", "text"), [(41.24e-6, "41.2 µs"), (999.9e-6, "1 ms"), (0.52, "520 ms"), (12, "12 s")]
)
def test_durations(seconds, text):
    assert report.duration(seconds) == text


def test_the_page_is_filled_from_kept_results(docs):
    page.write(TABLES)
    text = (docs / "performance.md").read_text("utf-8")
    assert "- CPU: an abacus" in text
    assert "| 1 ms | 2 ms MNN | 2.00x | 50% | 1 ms | 2 ms MNN | 2.00x | 25% |" in text  # the floor
    assert "| batch 160 | 83.3 µs | 1 ms | **12.0x** |" in text
    assert "\n\n\n" not in text  # as an empty slot would leave
    assert ">2.00<" in (docs / "speed.svg").read_text("utf-8")


def test_a_partial_run_replaces_only_its_rows(docs):
    page.keep(
        "gemm", SETTING, [result("8x8x8", 2, {"label": "a label"}, cycnn=[4], numpy=[1])], True
    )
    page.write(TABLES)
    row = "| 1 ms | 2 ms MNN | 2.00x | 4 s | 1 s NumPy | **0.25x** |"
    assert row in (docs / "performance.md").read_text("utf-8")


def test_no_page_mixes_machines_or_lacks_a_suite(docs):
    page.keep("gemm", {"CPU": "another"}, [])
    with pytest.raises(SystemExit, match="gemm and inference ran on different"):
        page.write(TABLES)
    (page.KEPT / "gemm.json").unlink()
    with pytest.raises(SystemExit, match="page gemm"):
        page.write(TABLES)
    assert not (docs / "performance.md").exists()


def test_bars_are_as_long_as_their_ratios():
    svg = ElementTree.fromstring(chart.draw({"a<b": [2.0, 0.5], "c": [None, None]}))
    bars = [box for box in svg if box.get("fill") in chart.SERIES.values()][2:]  # after the legend
    long, short = (float(bar.get("width")) for bar in bars)
    assert long / short == pytest.approx(4, rel=0.01)
    losses = [text.text for text in svg if "loss" in text.get("class", "")]
    assert losses == ["0.50", "no time", "no time"]


def test_the_floor_counts_a_quarter_where_winograd_applies(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "HOME", tmp_path)
    strided = 64 * 64 * 16 * 27 + 8 * 8 * 32 * 288
    assert floor.multiplies(models.face(None)) == strided + 30 * 30 * 32 * 144 // 4


def test_the_sweep_is_seeded_and_has_every_kind_of_layer():
    assert layers.sweep(1) == layers.sweep(1) != layers.sweep(2)
    others = re.compile("Module.*|Parameter|Sequential|Flatten|Identity")
    kinds = {name for name in cycnn.nn.__all__ if not others.fullmatch(name)}
    assert {layer.kind for layer in layers.sweep(1)} == kinds
