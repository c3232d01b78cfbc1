import json
import os
import socket
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest

import cycnn
from cycnn import nn
from cycnn.errors import ModelError
from cycnn.files import write_tensors
from cycnn.models import create, loading, pretrained
from cycnn.vision import Recipe
from cycnn.vision.sources import load_source

PREPARATION = {
    "input_size": [3, 32, 32],
    "interpolation": "bicubic",
    "crop_pct": 0.9,
    "mean": [0.4, 0.5, 0.6],
    "std": [0.2, 0.2, 0.3],
}
CONFIG = {"architecture": "mobilenetv3_small_050", "num_classes": 2, "pretrained_cfg": PREPARATION}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def publish(folder, model=None, **changes):
    os.makedirs(folder)
    Path(folder, "config.json").write_text(json.dumps(CONFIG | changes))
    if model is not None:
        write_tensors(Path(folder, "model.safetensors"), model.state_dict(), {})


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ({}, ("0", "1")),
        ({"label_names": ["n1", "bee"], "label_descriptions": {"n1": "ant"}}, ("ant", "bee")),
        ({"label_names": {"1": "bee"}}, ("0", "bee")),
    ],
)
def test_a_folder_wins_over_a_hub_name(names, labels, rng, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    model = create(CONFIG["architecture"], 2)
    publish("timm/net", model, **names)
    loaded = cycnn.Classifier.load("timm/net")
    assert loaded.labels == labels
    assert loaded.recipe == Recipe(
        (32, 32), "pillow-bicubic", 0.9, (0.4, 0.5, 0.6), (0.2, 0.2, 0.3)
    )
    x = rng.random((1, 3, 32, 32), np.float32)
    np.testing.assert_array_equal(loaded.model(x), model(x))


def test_a_file_wins_over_a_hub_name(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    os.mkdir("timm")
    cycnn.save(nn.Linear(3, 2), "timm/net", (3,))
    assert load_source("timm/net").output_shape((1, 3)) == (1, 2)
    for path in ("timm/other.onnx", "./other", Path("timm/other")):
        with pytest.raises(ModelError, match="No such file"):
            load_source(path)
    with pytest.raises(ModelError, match=r"timm/other: .*pip install huggingface_hub"):
        load_source("timm/other")


def test_imagenets_names_come_from_another_config(monkeypatch):
    publish("hub/timm/net", create(CONFIG["architecture"]), num_classes=1000)
    publish("hub/microsoft/resnet-50", id2label={i: f"class {i}, alias" for i in range(1000)})
    monkeypatch.setattr(loading, "download", lambda name, file: f"hub/{name}/{file}")
    assert cycnn.Classifier.load("timm/net").labels[998:] == ("class 998", "class 999")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "vit_base"}, "'vit_base' is not built in"),
        ({"model_args": {"act_layer": "gelu"}}, "model_args=.* not supported"),
        ({"global_pool": "max"}, "global_pool='max'"),
        ({"num_classes": 10**9}, "num_classes must be"),
        ({"num_classes": "two"}, "not that of a timm model"),
        ({"pretrained_cfg": {}}, "crop_pct"),
        ({"pretrained_cfg": PREPARATION | {"crop_mode": "border"}}, "'border'"),
        ({"pretrained_cfg": PREPARATION | {"interpolation": "lanczos"}}, "lanczos"),
        ({}, "model.safetensors: No such file"),
    ],
)
def test_bad_configs(changes, message):
    publish("net", **changes)
    with pytest.raises(ModelError, match=f"^net: .*{message}"):
        pretrained("net")


@pytest.mark.parametrize(
    ("text", "message"), [('{"model_type": "bert"}', "not a timm model"), ('{"a', "config.json")]
)
def test_other_configs(text, message):
    Path("config.json").write_text(text)
    with pytest.raises(ModelError, match=message):
        pretrained(".")


def inspect_from(port):
    """The hub's client reads its settings once, so it gets a process of its own."""
    pytest.importorskip("huggingface_hub")
    settings = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": "cache", "no_proxy": "*"}
    env = {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | settings
    impatient = "import time, cycnn.cli; time.sleep = float; exit(cycnn.cli.main())"  # it retries
    command = [sys.executable, "-c", impatient, "inspect", "timm/net"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    return done.stderr


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (401, "RepoNotFound", "hub has no such model"),
        (403, "", "does not give access"),
        (404, "EntryNotFound", "repository has no config.json"),
    ],
)
def test_the_hub_refuses(status, code, message):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            assert message in inspect_from(server.server_port)
        finally:
            server.shutdown()


def test_an_unreachable_hub():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "timm/net: cannot reach the Hugging Face hub" in inspect_from(deaf.getsockname()[1])


@pytest.mark.parametrize(
    "name",
    [
        "resnet18.a1_in1k",
        "mobilenetv2_100.ra_in1k",
        "mobilenetv3_small_100.lamb_in1k",
        "efficientnet_b0.ra_in1k",
    ],
)
def test_published_weights_know_their_classes(data, name):
    pytest.importorskip("huggingface_hub")
    try:
        classifier = cycnn.Classifier.load(f"timm/{name}")
    except ModelError as error:
        if "Hugging Face hub" not in str(error):
            raise
        pytest.skip(str(error))
    photos = [data / f"photos/{number}.jpg" for number in ("000", "001", "150")]
    assert [p.label for p in classifier.predict(photos)] == ["tench", "goldfish", "sea lion"]
