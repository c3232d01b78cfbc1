"""Forks, process pools, and interruptions."""

import multiprocessing
import os
import signal
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

import cycnn

#: Each library comes first, and has started its own threads by the time of the fork.
NEIGHBOURS = {
    "numpy": "",
    "torch": "torch.ones(2**20).exp()",
    "sklearn": "from sklearn.cluster import KMeans; KMeans(2).fit([[n] for n in range(2000)])",
}


@pytest.mark.parametrize("first", NEIGHBOURS)
def test_a_forked_child_classifies_and_trains(script, first):
    if not find_spec(first):
        pytest.skip(f"{first} is not installed")
    code = f"""
    import {first}
    import os, signal, threading
    import cv2, numpy as np
    import cycnn

    faces, picture = cycnn.Classifier.load(), np.full((999, 999, 3), 99, np.uint8)
    x = np.ones((8, 3, 128, 128), np.float32)

    def work():
        trainer = cycnn.Trainer(cycnn.Classifier.load().model)
        scores = [p.probability for p in faces.predict([picture] * 3)]
        return scores, faces.model(x).tolist(), trainer.step(x, np.arange(8) % 2)

    def keep_planning():
        for size in range(1, 40):
            faces.model(np.ones((size, 3, 128, 128), np.float32))

    expected = work()
    threading.Thread(target=keep_planning).start()
    for _ in range(3):
        cv2.resize(picture, (1500, 1500))
        {NEIGHBOURS[first]}
        faces.model(x)
        if not os.fork():
            signal.alarm(60)  # a child that hangs must not outlive the test
            os._exit(work() != expected)
        assert os.wait()[1] == 0
    assert work() == expected
    """
    script(code, OMP_NUM_THREADS="2", OPENCV_FOR_THREADS_NUM="2")


def test_a_forked_child_finishes_an_open_stream(script):
    code = """
    import os, signal
    import numpy as np
    import cycnn

    faces = cycnn.Classifier.load()
    pictures = [np.full((999, 999, 3), shade, np.uint8) for shade in range(40)]
    expected = [round(p.probability, 3) for p in faces.predict(pictures)]
    stream = faces.stream(pictures)
    next(stream)
    child = os.fork()
    signal.alarm(60)
    right = [round(p.probability, 3) for p in stream] == expected[1:]
    if not child:
        os._exit(not right)
    assert right and os.wait()[1] == 0
    """
    script(code, OMP_NUM_THREADS="2")


def test_ctrl_c_does_not_wait_for_a_decoder(script, folder):
    code = """
    import hashlib, os, signal, threading
    import cv2
    from cycnn.cli import main

    def decode_for_ever(*_):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    signal.alarm(60)
    cv2.imdecode = decode_for_ever
    main(["classify", "pictures/red/0.png"])
    """
    assert script(code, -signal.SIGINT) == ""


def test_a_model_that_is_called_now_and_then_leaves_the_cores_idle(script):
    code = """
    import time
    import numpy as np
    import cycnn

    model, x = cycnn.Classifier.load().model, np.ones((1, 3, 128, 128), np.float32)
    for calls in (5, 20):
        start = time.process_time()
        for _ in range(calls):
            model(x)
            time.sleep(1 / 20)
    print(time.process_time() - start)
    """
    assert float(script(code, OPENBLAS_NUM_THREADS="1")) < 0.05


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_opencvs_threads_are_never_joined(script):
    """In a forked child they are gone, and the wait for them often never ends."""
    code = """
    import os
    import cv2, numpy as np
    import cycnn

    picture = cv2.resize(np.zeros((999, 999, 3), np.uint8), (1500, 1500))
    before = set(os.listdir("/proc/self/task"))
    cycnn.Classifier.load().predict(picture)
    assert before <= set(os.listdir("/proc/self/task"))
    """
    script(code, OPENCV_FOR_THREADS_NUM="2")


def with_spawn(function, items):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.map_async(function, items).get(300)


def with_joblib(function, items):
    joblib = pytest.importorskip("joblib")
    from joblib.externals.loky import get_reusable_executor

    try:  # weights arrive as read-only mapped files
        return joblib.Parallel(2, max_nbytes=100)(map(joblib.delayed(function), items))
    finally:
        get_reusable_executor().shutdown()


def with_dask(function, items):
    dask = pytest.importorskip("dask")
    return dask.compute(*map(dask.delayed(function), items), scheduler="processes", num_workers=1)


@pytest.mark.parametrize("spread", [with_spawn, with_joblib, with_dask])
def test_workers_take_a_used_classifier(spread, rng):
    faces, pictures = cycnn.Classifier.load(), list(rng.integers(0, 256, (2, 40, 40, 3), np.uint8))
    expected = faces.predict(pictures)
    for (got,), wanted in zip(spread(faces.predict, pictures), expected, strict=True):
        assert got.label == wanted.label
        np.testing.assert_array_equal(got.probabilities, wanted.probabilities)


@pytest.fixture
def folder(tmp_path):
    for colour in ("red", "blue"):
        (tmp_path / "pictures" / colour).mkdir(parents=True)
        for number in range(20):
            Image.new("RGB", (9, 9), colour).save(tmp_path / "pictures" / colour / f"{number}.png")
    return tmp_path / "pictures"


def test_ctrl_c_stops_a_fit_within_a_step_and_leaves_no_worker(script, folder):
    code = """
    import os, signal, threading
    import cycnn
    from cycnn.training import PictureFolder, small_network
    from cycnn.vision import Recipe

    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    trainer, seen = cycnn.Trainer(small_network(2)), []

    def press():
        os.kill(os.getpid(), signal.SIGINT)
        seen.append(trainer.optimizer.steps)

    def on_epoch(history):
        if history.epochs == 1:
            threading.Timer(0.01, press).start()

    try:
        trainer.fit(PictureFolder("pictures", Recipe((32, 32))), epochs=10**6, on_epoch=on_epoch)
    except KeyboardInterrupt:
        for thread in set(threading.enumerate()) - {threading.main_thread()}:
            if not thread.daemon:
                thread.join()
        print(trainer.optimizer.steps - seen[0] <= 1)
    """
    assert script(code, OMP_NUM_THREADS="2") == "True\n"


@pytest.mark.parametrize(
    ("stop", "status"),
    [(lambda p: p.stdout.close(), 141), (lambda p: p.send_signal(signal.SIGINT), -signal.SIGINT)],
    ids=["closed pipe", "Ctrl-C"],
)
def test_the_train_command_stops_quietly(folder, tmp_path, stop, status):
    options = ["--out", tmp_path / "out.onnx", "--size", "8", "--epochs", "1000000"]
    with subprocess.Popen(
        [sys.executable, "-m", "cycnn", "train", folder, *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        assert process.stdout.readline().startswith(b"epoch 1/")
        stop(process)
        assert (process.wait(60), process.stderr.read()) == (status, b"")
    assert os.listdir(tmp_path) == ["pictures"]


@pytest.mark.parametrize(
    "save", ["cycnn.save(model, 'old', (99,))", "cycnn.Trainer(model).save_checkpoint('old')"]
)
@pytest.mark.parametrize(
    ("action", "status"), [("SIG_IGN", 1), ("SIG_DFL", -signal.SIGXFSZ)], ids=["full disk", "kill"]
)
def test_a_save_that_ends_half_way_leaves_the_old_file(script, tmp_path, save, action, status):
    (tmp_path / "old").write_bytes(b"old")
    code = f"""
    import resource, signal, sys
    import cycnn

    model, sys.dont_write_bytecode = cycnn.nn.Linear(99, 99), True
    signal.signal(signal.SIGXFSZ, signal.{action})
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))
    {save}
    """
    assert ("File too large: 'old'" in script(code, status)) == (status == 1)
    assert (tmp_path / "old").read_bytes() == b"old"
