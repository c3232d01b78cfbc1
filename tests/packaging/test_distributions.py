"""Each way to install gives a working command, in a bare environment outside the checkout.

These need the release extra, Git, GCC, and Clang with its OpenMP.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from check_wheel import check_wheel

from cycnn import kernels

ROOT = Path(__file__).parents[2]
FASTEST = kernels.available_isas()[0]

WITHOUT_OPENMP = """#!/bin/sh
case "$*" in *-fopenmp*) echo "unsupported option -fopenmp" >&2; exit 1;; esac
exec gcc "$@"
"""


def run(*command, cwd=None, **variables):
    """A command's output. It inherits nothing that steers the build or finds the checkout."""
    steering = ("CYCNN_", "PYTHONPATH", "OMP_")
    inherited = {name: text for name, text in os.environ.items() if not name.startswith(steering)}
    result = subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Installation:
    """A new environment with only `source` and its dependencies, which must label the samples."""

    def __init__(self, folder, source, **variables):
        self.folder = folder
        venv.create(folder / "env")
        self.python = folder / "env/bin/python"
        self.install(source, **variables)
        (self.package,) = folder.glob("env/lib/*/site-packages/cycnn")
        shutil.copytree(ROOT / "docs/samples", folder / "samples")
        table = run(folder / "env/bin/cycnn", "classify", "samples", "--format", "csv", cwd=folder)
        labels = dict(row.split(",")[:2] for row in table.splitlines())
        assert labels["samples/astronaut.jpg"] == "face"
        assert labels["samples/coffee.jpg"] == "background"

    def install(self, source, **variables):
        pip = [sys.executable, "-m", "pip", "--python", self.python]
        run(*pip, "install", "--no-compile", source, cwd=self.folder, **variables)

    def config(self):
        code = "import cycnn; cycnn.set_num_threads(2); cycnn.show_config()"
        return run(self.python, "-c", code, cwd=self.folder)

    def check_kernels(self):
        self.install("pytest")
        files = [ROOT / f"tests/engine/test_{name}.py" for name in ("kernels", "convolution")]
        run(self.python, "-m", "pytest", "-k", f"{FASTEST} and float32", *files, cwd=self.folder)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A clean clone of the work tree as it is now, committed or not."""
    history, clone = tmp_path_factory.mktemp("history"), tmp_path_factory.mktemp("clone")
    run("git", "init", "--bare", history)
    git = ["git", "--git-dir", history, "--work-tree", ROOT]
    run(*git, "add", "--all")
    run(*git, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Test")
    run("git", "clone", history, clone)
    return clone


@pytest.fixture(scope="module")
def sdist(repository):
    run(sys.executable, "-m", "build", "--sdist", repository)
    (archive,) = repository.glob("dist/*.tar.gz")
    return archive


def test_the_wheel_from_gcc(sdist, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", sdist, cwd=tmp_path, CC="gcc")
    run("auditwheel", "repair", *tmp_path.glob("*.whl"), cwd=tmp_path)
    (wheel,) = tmp_path.glob("wheelhouse/*.whl")
    check_wheel(wheel)
    run("abi3audit", "--strict", wheel)
    run("twine", "check", "--strict", wheel, sdist)
    config = Installation(tmp_path, wheel).config()
    assert f"instruction set: {FASTEST}" in config
    assert "threads: 2\n" in config


def test_a_git_url_with_clang(repository, tmp_path):
    url = f"git+{repository.as_uri()}"
    installed = Installation(tmp_path, url, CC="clang", CYCNN_BUILDS=f"{FASTEST}_float32")
    build = installed.package / f"kernels/{FASTEST}_float32.abi3.so"
    assert b"clang version" in build.read_bytes()
    assert "threads: 2\n" in installed.config()
    installed.check_kernels()


def test_the_sdist_without_openmp(sdist, tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text(WITHOUT_OPENMP)
    compiler.chmod(0o755)
    installed = Installation(tmp_path, sdist, CC=str(compiler), CYCNN_BUILDS=f"{FASTEST}_float32")
    assert "threads: 1 (built without OpenMP)" in installed.config()
    installed.check_kernels()


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_cibuildwheel_selects_each_python(sdist, arch):
    options = ["--platform", "linux", "--archs", arch, "--print-build-identifiers"]
    selected = run("cibuildwheel", *options, sdist, cwd=sdist.parent).split()
    assert selected == [f"cp3{minor}-manylinux_{arch}" for minor in range(11, 15)]
