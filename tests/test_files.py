import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

from cycnn.errors import ModelError
from cycnn.files import read_tensors, write_atomically, write_tensors


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    return path


def save_in_child(path, setup):
    code = f"import os, resource, sys, cycnn.files; {setup}\n"
    code += "cycnn.files.write_atomically(sys.argv[1], bytes(9999))"
    return subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)


def test_a_write_that_runs_out_of_room_leaves_the_old_file_alone(old):
    child = save_in_child(old, "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))")
    assert child.stderr.endswith(f"File too large: '{old}'\n")
    assert old.read_bytes() == b"old"
    assert list(old.parent.iterdir()) == [old]


def test_a_kill_leaves_the_old_file(old):
    child = save_in_child(old, "os.fsync = lambda _: os.kill(os.getpid(), 9)")
    assert child.returncode == -signal.SIGKILL
    assert old.read_bytes() == b"old"


def test_ctrl_c_leaves_no_litter(old, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt):
        write_atomically(old, b"new")
    assert list(old.parent.iterdir()) == [old]


def test_a_new_file_gets_ordinary_permissions_and_an_old_one_keeps_its_own(old):
    new = old.with_name("n" * 255)
    write_atomically(new, b"new")
    assert new.stat().st_mode == old.stat().st_mode
    old.chmod(0o600)
    write_atomically(old, b"new")
    assert old.stat().st_mode & 0o777 == 0o600


def test_a_symlink_is_followed(old):
    link = old.with_name("link")
    link.symlink_to(old.name)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert old.read_bytes() == b"new"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, b"new")
        assert reader.read() == b"new"
    assert pipe.is_fifo()


def test_a_missing_folder_is_reported_under_the_callers_name(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/model"):
        write_atomically(tmp_path / "absent/model", b"new")


def test_tensors_of_any_layout_come_back(tmp_path, rng):
    x = rng.normal(size=(3, 4)).astype(np.float32)
    arrays = {
        "transposed": x.T,
        "reversed": x[::-1, ::2],
        "broadcast": np.broadcast_to(x[0], (5, 4)),
        "big-endian": x.astype(">f8"),
        "0-d": np.array(7),
        "empty": x[:0],
        "bool": x > 0,
        "half": x.astype(np.float16),
    }
    write_tensors(tmp_path / "w", arrays, {"labels": "é"})
    found, metadata = read_tensors(tmp_path / "w")
    assert metadata == {"labels": "é"}
    assert found.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(found[name], array.astype(array.dtype.name), strict=True)
        assert found[name].flags.writeable


def test_no_tensors_come_back(tmp_path):
    write_tensors(tmp_path / "w", {}, {})
    assert read_tensors(tmp_path / "w") == ({}, {})


GOOD = safetensors.numpy.save({"a": np.ones((2, 3), "f2"), "b": np.arange(3)}, {"k": "v"})


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (os.mkdir, "folder"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.write_bytes(GOOD[:-1]), "cut off"),
        (
            lambda path: path.write_bytes(GOOD.replace(b'"F16"', b'"BF16"').replace(b" ", b"", 1)),
            "type BF16",
        ),
    ],
)
def test_broken_tensor_files_are_named(tmp_path, make, cause):
    make(tmp_path / "weights")
    with pytest.raises(ModelError, match=f"/weights: .*{cause}"):
        read_tensors(tmp_path / "weights")


def test_mutated_tensor_files_load_or_raise_model_error(tmp_path, rng):
    outcomes = set()
    for _ in range(500):
        mutant = bytearray(GOOD)
        mutant[rng.integers(len(mutant))] = rng.choice([rng.integers(256), *b"019-,"])
        (tmp_path / "w").write_bytes(mutant)
        try:
            read_tensors(tmp_path / "w")
            outcomes.add("read")
        except ModelError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
