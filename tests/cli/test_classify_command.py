import contextlib
import csv
import io
import json
import os
import pty
import signal
import subprocess
import sys
import termios

import onnx
import pytest
from onnx import helper
from PIL import Image

import cycnn
from cycnn.cli import main

COMMAND = [sys.executable, "-m", "cycnn", "classify"]
MODEL = ["--model", "model.onnx"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def save_model(path, **metadata):
    """A model whose logits are the means of red, green and blue."""
    graph = helper.make_graph(
        [
            helper.make_node("GlobalAveragePool", ["x"], ["means"]),
            helper.make_node("Flatten", ["means"], ["y"]),
        ],
        "colours",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 3, 8, 8])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["n", 3])],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    helper.set_model_props(model, {f"cycnn.{key}": value for key, value in metadata.items()})
    onnx.save(model, path)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.makedirs("in/sub")
    os.mkdir("empty")
    Image.new("RGB", (20, 10), "red").save("in/a.png")
    Image.new("RGB", (10, 20), "blue").save("in/sub/b.png")
    save_model("model.onnx", labels='["red", "green", "blue"]', preprocess="{}")
    save_model("bare.onnx")
    return tmp_path


def classify(*args):
    done = subprocess.run([*COMMAND, *MODEL, *args], **PIPES, encoding="utf-8", timeout=60)
    return done.returncode, done.stdout, done.stderr


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"cycnn {cycnn.__version__}\n"


def test_table():
    table = (
        "label  probability  file\nred         0.5761  in/a.png\nblue        0.5761  in/sub/b.png\n"
    )
    assert classify("in") == (0, table, "")


@pytest.mark.parametrize("threads", ["1", "3"])
def test_csv(threads):
    status, out, _ = classify("in", "--format", "csv", "--top", "2", "--threads", threads)
    header, *rows = csv.reader(io.StringIO(out))
    assert (status, header) == (0, ["file", "label", "probability"])
    assert [row[0] for row in rows] == ["in/a.png"] * 2 + ["in/sub/b.png"] * 2
    assert [row[1] for row in rows[::2]] == ["red", "blue"]
    assert [float(row[2]) for row in rows] == pytest.approx([0.5761, 0.2119] * 2, abs=1e-4)


def test_json_lines():
    best = {"label": "red", "probability": pytest.approx(0.5761, abs=1e-4)}
    assert json.loads(classify("in/a.png", "--format", "jsonl")[1]) == {"file": "in/a.png", **best}
    ranked = json.loads(classify("in/a.png", "--format", "jsonl", "--top", "9")[1])["top"]
    assert (ranked[0], len(ranked)) == (best, 3)


@pytest.mark.parametrize("labels", ["r, g, b", "names,1.txt"])
def test_labels_and_recipe_from_arguments(folder, labels):
    (folder / "names,1.txt").write_bytes(b"\xef\xbb\xbfr\r\ng\r\nb\r\n\r\n")
    options = ["--model", "bare.onnx", "--preprocess", "raw", "--labels", labels]
    assert classify("in/a.png", "--format", "csv", *options)[1].endswith("a.png,r,1.000000\n")


def test_bad_pictures_get_one_line_each(folder):
    data = (folder / "in/a.png").read_bytes()
    (folder / "in/damaged.png").write_bytes(data.replace(b"IDATx", b"IDAT?"))
    (folder / "in/empty\x1b[2J.jpg").touch()
    status, out, err = classify("in")
    assert (status, out) == (1, classify("in/a.png", "in/sub")[1])
    assert err.splitlines() == [
        "cycnn: in/damaged.png: the PNG data is cut off, damaged or of an unsupported kind",
        r"cycnn: in/empty\x1b[2J.jpg: the file is empty",
    ]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["empty"], "no pictures"),
        (["missing.jpg"], "missing.jpg: No such file"),
        (["in", "--model", "missing.onnx"], "missing.onnx"),
        (["in", "--model", "bare.onnx"], "--preprocess"),
        (["in", "--labels", "a,b"], "3 classes"),
        (["in", "--labels", "a,,b"], "empty label"),
        (["in", "--top", "0"], "at least 1"),
    ],
)
def test_nothing_could_run(args, message):
    status, out, err = classify(*args)
    assert (status, out) == (2, "")
    assert message in err
    assert "Traceback" not in err


def test_names_stay_text():
    name, label = '=é,"\x1b\n\udcff.png', "@x\x9b"
    os.rename("in/a.png", name)
    args = [name, "--labels", "@x\x9b,g,b", "--format"]
    outputs = {form: classify(*args, form)[1] for form in ("table", "csv", "jsonl")}
    assert all(out.replace("\n", "").isprintable() for out in outputs.values())
    _, row = csv.reader(io.StringIO(outputs["csv"]))
    assert row[:2] == [r'./=é,"\x1b\n\udcff.png', r"'@x\x9b"]
    record = json.loads(outputs["jsonl"])
    assert (record["file"], record["label"]) == (name, label)


@pytest.mark.parametrize(
    ("stop", "status"),
    [(lambda p: p.stdout.close(), 141), (lambda p: p.send_signal(signal.SIGINT), -signal.SIGINT)],
    ids=["closed pipe", "Ctrl-C"],
)
def test_stopping_is_quiet(stop, status):
    more_than_a_pipe_holds = ["in"] * 10_000
    with subprocess.Popen(
        [*COMMAND, *MODEL, *more_than_a_pipe_holds],
        **PIPES,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # background jobs ignore it
    ) as process:
        process.stdout.readline()
        stop(process)
        assert (process.wait(60), process.stderr.read()) == (status, b"")


@pytest.mark.parametrize("closed", [1, 2])
def test_a_stream_that_the_shell_closed(closed):
    done = subprocess.run([*COMMAND, *MODEL, "in"], **PIPES, preexec_fn=lambda: os.close(closed))
    assert (done.returncode, done.stderr, bool(done.stdout)) == (0, b"", closed == 2)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk():
    with open("/dev/full", "wb") as full:
        done = subprocess.run([*COMMAND, *MODEL, "in"], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (2, b"cycnn: [Errno 28] No space left on device\n")


def test_a_terminal_gets_a_progress_bar():
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    done = subprocess.run([*COMMAND, *MODEL, "in"], stdout=subprocess.PIPE, stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        shown = os.read(screen, 4096)
    os.close(screen)
    assert b" pictures/s" in shown
    assert done.stdout.decode() == classify("in")[1]


def test_heavy_imports_wait_for_first_use():
    code = "import sys, cycnn.cli; print(sorted({'cv2', 'tqdm', 'PIL'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
