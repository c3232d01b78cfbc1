"""The examples in docstrings and in the manual run as they are written.

The notebooks are not here: building the manual runs them.
"""

import doctest
import gzip
import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import cycnn
from cycnn import nn, ops, optim
from cycnn.errors import PictureError
from cycnn.files import write_tensors

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(python|sh|console)\n(.*?)^```", re.M | re.S)
#: Commands that install, build or benchmark are left to the steps of CI that do those jobs.
COMMAND = re.compile(r"(?:^|^\$ |&& )((?:\w+=\S+ )*(?:cycnn |python docs/examples/).*)", re.M)
PROGRAMS = 'cycnn() { "$0" -m cycnn "$@"; }; python() { "$0" "$@"; }; set -o pipefail; '


def docstrings_with_examples():
    names = {"np": np, "cycnn": cycnn, "nn": nn, "ops": ops, "optim": optim}
    for module in pkgutil.walk_packages(cycnn.__path__, "cycnn."):
        # A kernel build may be for another CPU.
        if not module.name.startswith(("cycnn.kernels.", "cycnn.__main__")):
            found = doctest.DocTestFinder().find(import_module(module.name), extraglobs=names)
            yield from (docstring for docstring in found if docstring.examples)


def examples(page):
    for language, block in FENCE.findall((ROOT / page).read_text("utf-8")):
        if language == "python":
            yield language, block
        else:
            yield from (("sh", line) for line in COMMAND.findall(block.replace("\\\n", "")))


class Pooled(nn.Module):
    """Has the one value of an exported ResNet-18 that an example names."""

    def __init__(self):
        super().__init__()
        self.conv, self.fc = nn.Conv2d(3, 512, 8, stride=56), nn.Linear(512, 1000)
        setattr(self, "/global_pool/flatten/Flatten_output_0", nn.Flatten())

    def forward(self, x):
        flatten = getattr(self, "/global_pool/flatten/Flatten_output_0")
        return self.fc(flatten(ops.adaptive_avg_pool2d(self.conv(x), 1)))


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """Small stand-ins for the pictures, models and data that the examples name."""
    top = tmp_path_factory.mktemp("reader")
    for folder in ("docs/samples", "docs/examples"):
        shutil.copytree(ROOT / folder, top / folder)
    for folder in ("photos", "pets/train/cat", "pets/train/dog", "pets/val/cat", "pets/val/dog"):
        shutil.copytree(ROOT / "docs/samples", top / folder)
    shutil.copy(ROOT / "docs/samples/coffee.jpg", top / "boot.png")
    shutil.copy(ROOT / "weights/face.onnx", top / "net.onnx")
    cycnn.save(Pooled(), top / "resnet18.onnx", (3, 224, 224))

    # A folder wins over the hub's model of that name, so nothing is downloaded.
    (hub := top / "timm/resnet18.a1_in1k").mkdir(parents=True)
    recipe = {"input_size": [3, 64, 64], "interpolation": "bicubic", "crop_pct": 0.95}
    config = {"architecture": "resnet18", "num_classes": 5, "label_names": ["espresso", *"abcd"]}
    config["pretrained_cfg"] = recipe | {"mean": [0.5], "std": [0.2]}
    (hub / "config.json").write_text(json.dumps(config))
    write_tensors(hub / "model.safetensors", cycnn.models.create("resnet18", 5).state_dict(), {})

    (fashion := top / "fashion-mnist").mkdir()
    for part in ("train", "t10k"):
        for name, size in (("images-idx3", 16 + 64 * 28 * 28), ("labels-idx1", 8 + 64)):
            (fashion / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(bytes(size)))
    return top


@pytest.fixture
def scratch(readers_files, tmp_path, monkeypatch):
    shutil.copytree(readers_files, tmp_path, copy_function=os.link, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    threads = cycnn.get_num_threads()
    cycnn.manual_seed(0)
    yield
    cycnn.set_num_threads(threads)


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize("docstring", list(docstrings_with_examples()), ids=lambda d: d.name)
def test_docstring_examples(docstring):
    assert not doctest.DocTestRunner(verbose=False).run(docstring).failed


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))])
def test_page_examples(page):
    names = {"__name__": "example"}
    for language, code in examples(page):
        for sign, library in (("plot", "matplotlib"), ("dask", "distributed")):
            if sign in code:
                pytest.importorskip(library)
        if language == "python":
            exec(compile(code, page, "exec"), names)
        else:
            command = ["bash", "-c", PROGRAMS + code, sys.executable]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            assert done.returncode == 0, f"{code}\n{done.stderr}"


def test_dask_gives_the_results_of_one_process(tmp_path, rng):
    distributed = pytest.importorskip("distributed")
    import cv2
    import psutil

    for number in range(2500):
        os.makedirs(folder := tmp_path / str(number % 3), exist_ok=True)
        cv2.imwrite(str(folder / f"{number}.png"), rng.integers(0, 256, (9, 7, 3), np.uint8))
    (tmp_path / "1/broken.jpg").touch()

    example = {"__name__": "example"}  # no module, so the workers get its functions by value
    exec((ROOT / "docs/examples/classify_with_dask.py").read_text("utf-8"), example)
    with example["local_cluster"]() as cluster, distributed.Client(cluster) as client:
        spread = list(example["classify"](client, tmp_path))
        (tmp_path / "empty").mkdir()
        (nothing,) = example["classify"](client, tmp_path / "empty")
        processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
        sockets = [socket for process in processes for socket in process.net_connections()]

    def told(outcome):
        if isinstance(outcome, PictureError):
            return str(outcome)
        return outcome.file, outcome.label, outcome.probabilities.tobytes()

    assert len(spread) == 2501
    assert list(map(told, spread)) == list(map(told, cycnn.Classifier.load().stream(tmp_path)))
    assert "no pictures" in str(nothing)
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_the_readme_links_to_each_page():
    pages = [*PAGES[1:], *(f"docs/notebooks/{p.name}" for p in ROOT.glob("docs/notebooks/*.md"))]
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page for page in pages if f"({page})" not in readme] == ["docs/index.md"]
