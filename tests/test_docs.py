"""The examples in docstrings and in the manual run as they are written."""

import doctest
import pkgutil
import re
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import cycnn
from cycnn import nn, ops, optim

ROOT = Path(__file__).parents[1]
#: The pages whose examples need no files but the samples.
PAGES = ["README.md", "docs/index.md", "docs/networks.md", "docs/contributing.md"]


def docstrings_with_examples():
    names = {"np": np, "cycnn": cycnn, "nn": nn, "ops": ops, "optim": optim}
    for module in pkgutil.walk_packages(cycnn.__path__, "cycnn."):
        # A kernel build may be for another CPU.
        if not module.name.startswith(("cycnn.kernels.", "cycnn.__main__")):
            found = doctest.DocTestFinder().find(import_module(module.name), extraglobs=names)
            yield from (docstring for docstring in found if docstring.examples)


@pytest.fixture(autouse=True)
def seeded_in_a_scratch_folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "docs/samples", tmp_path / "docs/samples")
    monkeypatch.chdir(tmp_path)
    cycnn.manual_seed(0)


@pytest.mark.parametrize("docstring", list(docstrings_with_examples()), ids=lambda d: d.name)
def test_docstring_examples(docstring):
    if any("resnet18.onnx" in example.source for example in docstring.examples):
        pytest.skip("the example needs an exported model")
    assert not doctest.DocTestRunner(verbose=False).run(docstring).failed


@pytest.mark.parametrize("page", PAGES)
def test_python_blocks(page):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)
    assert blocks
    names = {"__name__": "example"}
    for block in blocks:
        exec(compile(block, page, "exec"), names)


@pytest.mark.parametrize("page", sorted(path.name for path in ROOT.glob("docs/*.md")))
def test_the_readme_links_to_each_page(page):
    assert page == "index.md" or f"(docs/{page})" in (ROOT / "README.md").read_text("utf-8")
