from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from cycnn.errors import ModelError
from cycnn.onnx.document import Document, Node, Port, Unsupported
from cycnn.onnx.reading import read
from cycnn.onnx.writing import write
from cycnn.ops.exchange import ELEMENT_TYPES

FLOAT = np.dtype(np.float32)
W = np.arange(6, dtype=FLOAT).reshape(2, 3)
DOCUMENT = Document(
    opset=17,
    nodes=[
        Node("Add", "twice", ("x", "w"), ("h",), {}),
        Node("Concat", "twice", ("h", "x"), ("y",), {"axis": 0}),
    ],
    initializers={"w": W},
    inputs=[Port("x", FLOAT, ("batch", 3))],
    outputs=[Port("y", FLOAT, (None, 3))],
    metadata={"labels": "é"},
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def run(path, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options).run(None, feeds)


@pytest.mark.parametrize("opset", range(7, 24))
def test_the_file_passes_the_checker_and_runs(path, opset):
    write(replace(DOCUMENT, opset=opset), path)
    onnx.checker.check_model(path, full_check=True)
    model = onnx.load(path)
    assert model.producer_name == "cycnn"
    assert model.ir_version == max(4, onnx.helper.find_min_ir_version_for(model.opset_import))
    np.testing.assert_array_equal(run(path, {"x": W})[0], np.concatenate([2 * W, W]))


def test_ports_and_metadata_come_back(path):
    inputs = [*DOCUMENT.inputs, Port("scalar", FLOAT, ()), Port("any", np.dtype(bool), None)]
    write(replace(DOCUMENT, inputs=inputs), path)
    found = read(path)
    assert (found.opset, found.inputs, found.outputs) == (17, inputs, DOCUMENT.outputs)
    assert found.metadata == {"labels": "é", "cycnn.format": "1"}


def test_attributes_come_back(path):
    plain = {"a": np.int64(0), "b": np.float32(0.5), "c": "é", "d": True, "e": 0.0}
    plain |= {"f": (1, -2), "g": (1, 2.5), "h": ("a", "b"), "i": ()}
    write(replace(DOCUMENT, nodes=[Node("Odd", "", ("x", ""), ("y",), plain | {"t": W})]), path)
    found = read(path).nodes[0].attributes
    np.testing.assert_array_equal(found.pop("t"), W, strict=True)
    assert found == plain
    assert [type(found[name]) for name in "abde"] == [int, float, int, float]


@pytest.mark.parametrize("dtype", ELEMENT_TYPES.values(), ids=str)
def test_arrays_of_any_layout_are_saved_right(path, dtype):
    w = W.astype(dtype)
    arrays = [w.T, w[::-1, ::2], w[:0], w[1, 1, ...], w.astype(dtype.newbyteorder(">"))]
    write(replace(DOCUMENT, initializers={str(i): a for i, a in enumerate(arrays)}), path)
    for tensor, array in zip(onnx.load(path).graph.initializer, arrays, strict=True):
        found = onnx.numpy_helper.to_array(tensor)
        np.testing.assert_array_equal(found, array.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"initializers": {"w": W.astype(complex)}}, "complex128"),
        ({"initializers": {"w": np.broadcast_to(W[0, 0], 2**29)}}, "2 GB"),
        ({"nodes": DOCUMENT.nodes * 50_001}, "100,002 nodes"),
        ({"nodes": [Node("com.example.Odd", "", (), (), {})]}, "foreign domain"),
        ({"nodes": [Node("If", "", (), (), {"body": Unsupported("graph")})]}, "'body'"),
    ],
)
def test_what_cannot_be_written_leaves_the_old_file(path, change, cause):
    path.write_bytes(b"old")
    with pytest.raises(ModelError, match=rf"m\.onnx: .*{cause}"):
        write(replace(DOCUMENT, **change), path)
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize("name", ["mnist_cntk", "cifar_pytorch17", "ultraface_rfb320"])
def test_a_published_model_gives_the_same_answers_when_rewritten(data, path, rng, name):
    source = data / "onnx" / f"{name}.onnx"
    document = read(source)
    write(document, path)
    onnx.checker.check_model(path)
    (port,) = document.inputs
    feeds = {port.name: rng.random((1, *port.shape[1:]), FLOAT)}
    for found, expected in zip(run(path, feeds), run(source, feeds), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
