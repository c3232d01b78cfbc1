import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from cycnn.errors import ModelError
from cycnn.onnx.document import Port, Unsupported
from cycnn.onnx.reading import read
from cycnn.ops.exchange import ELEMENT_TYPES

W = np.arange(6, dtype=np.float32).reshape(2, 3)


def value(name, shape=(2, 3), code=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, code, shape)


def node(op_type, inputs, outputs, **attributes):
    return helper.make_node(op_type, list(inputs), list(outputs), **attributes)


def weight(**fields):
    return TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT, "dims": W.shape} | fields)


def external(location="w.bin", dims=W.shape, name="w", **entries):
    entries = [{"key": k, "value": str(v)} for k, v in {"location": location, **entries}.items()]
    return weight(name=name, dims=dims, data_location=TensorProto.EXTERNAL, external_data=entries)


def model(metadata=None, opset_domain="", **fields):
    graph = {
        "node": [node("Add", "xw", "y")],
        "initializer": [weight(raw_data=W.tobytes())],
        "input": [value("x")],
        "output": [value("y")],
    }
    proto = onnx.ModelProto(
        graph=graph | fields, opset_import=[{"domain": opset_domain, "version": 17}]
    )
    helper.set_model_props(proto, metadata or {})
    return proto.SerializeToString()


@pytest.fixture
def load(tmp_path):
    def load(content, folder=tmp_path):
        (folder / "m.onnx").write_bytes(content)
        return read(folder / "m.onnx")

    return load


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
@pytest.mark.parametrize("code", [*ELEMENT_TYPES, TensorProto.BFLOAT16])
def test_every_tensor_encoding(load, code, shape, raw):
    array = np.resize([-3, 0, 1, 100], shape).astype(helper.tensor_dtype_to_np_dtype(code))
    tensor = helper.make_tensor("w", code, shape, array.tobytes() if raw else array, raw)
    found = load(model(initializer=[tensor])).initializers["w"]
    assert_same(found, array.astype(np.float32) if code == TensorProto.BFLOAT16 else array)
    assert found.flags.aligned
    assert found.flags.writeable


def test_bools_are_zero_or_one(load):
    tensor = weight(data_type=TensorProto.BOOL, dims=[2], raw_data=b"\0\7")
    assert load(model(initializer=[tensor])).initializers["w"].tobytes() == b"\0\1"


def test_attributes_and_domains(load):
    plain = {"i": 0, "f": 0.5, "s": "é", "ints": (1, -2), "floats": (1.5,), "strings": ("a", "b")}
    odd = {"t": numpy_helper.from_array(W), "body": onnx.GraphProto(name="body")}
    nodes = [
        node("Odd", ["x", "", "w"], ["h", "", ""], domain="com.example", **plain, **odd),
        node("Relu", "h", "y", domain="ai.onnx"),
    ]
    first, second = pickle.loads(pickle.dumps(load(model(node=nodes)))).nodes
    assert (first.op_type, second.op_type) == ("com.example.Odd", "Relu")
    assert first.inputs == ("x", "", "w")
    assert_same(first.attributes.pop("t"), W)
    assert first.attributes == plain | {"body": Unsupported("graph")}


def test_ports(load):
    inputs = [value("x", ["n", None, -1, 0, 3], TensorProto.FLOAT16), value("w"), value("s", [])]
    document = load(model(input=inputs, output=[{"name": "y"}]))
    assert document.inputs == [
        Port("x", np.float16, ("n", None, None, 0, 3)),
        Port("s", np.float32, ()),
    ]
    assert document.outputs == [Port("y", np.float32, None)]


@pytest.mark.parametrize(("written", "expected"), [("abcy", "abcy"), ("ybca", "caby")])
def test_nodes_are_sorted_and_a_working_order_is_kept(load, written, expected):
    inputs = {"a": "x", "b": "aa", "c": "w", "y": "bc"}
    document = load(model(node=[node("Sum", inputs[name], name) for name in written]))
    assert "".join(found.outputs[0] for found in document.nodes) == expected


BROKEN = {
    "empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "not an ONNX model": b"<!DOCTYPE html><html></html>",
    "no ONNX opset": model(opset_domain="ai.onnx.ml"),
    "version 2, .* upgrade": model({"cycnn.format": "2"}, output=[]),
    "not a version number": model({"cycnn.format": "new"}),
    "no outputs": model(output=[]),
    "output 'z' is undefined": model(output=[value("z")]),
    "undefined value 'z'": model(node=[node("Relu", "z", "y")]),
    "'w' is defined twice": model(node=[node("Split", "x", "yw")]),
    "'x' is defined twice": model(input=[value("x")] * 2),
    "attribute is defined twice": model(node=[{"output": ["y"], "attribute": [{"name": "a"}] * 2}]),
    "cycle": model(node=[node("Relu", "h", "y"), node("Relu", "y", "h")]),
    "needs 24 bytes, but it has 23": model(initializer=[weight(raw_data=bytes(23))]),
    "needs 6 values, but it has 1": model(initializer=[weight(float_data=[1])]),
    "negative dimension": model(initializer=[weight(dims=[-2, -3], raw_data=bytes(24))]),
    "over 32 dimensions": model(initializer=[weight(dims=[1] * 33)]),
    "tensor 'w': ": model(initializer=[weight(dims=[0, 2**62, 2**62])]),
    "claim .* 2 GB": model(initializer=[external(dims=[2**28], name=name) for name in "vw"]),
    "tensor 'w'.*string": model(initializer=[weight(data_type=TensorProto.STRING)]),
    "value 'x'.*complex64": model(input=[value("x", code=TensorProto.COMPLEX64)]),
    "not a tensor": model(output=[helper.make_tensor_sequence_value_info("y", 1, None)]),
    "sparse": model(sparse_initializer=[{"dims": [1]}]),
    "limit of 100,000 nodes": model(node=[{}] * 100_001),
    "limit of 1,000,000 weights": model() + b"\x72\0" * 10**6,  # empty metadata entries
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_model_is_named_with_the_cause(load, cause):
    with pytest.raises(ModelError, match=rf"m\.onnx: .*{cause}"):
        load(BROKEN[cause])


def make_huge(path):
    path.touch()
    os.truncate(path, 2**31)  # sparse, so it takes no room


@pytest.mark.parametrize(
    ("make", "cause"),
    [(str, "No such file"), (os.mkdir, "folder"), (os.mkfifo, "regular file"), (make_huge, "2 GB")],
)
def test_what_is_no_model_file_is_refused(tmp_path, make, cause):
    make(tmp_path / "m.onnx")
    with pytest.raises(ModelError, match=rf"m\.onnx: .*{cause}"):
        read(tmp_path / "m.onnx")


def test_a_file_cut_anywhere_says_so(load):
    content = model()
    for size in range(1, len(content)):
        with pytest.raises(ModelError, match="cut off"):
            load(content[:size])


def test_external_data_loads_from_any_working_directory(tmp_path, monkeypatch):
    (tmp_path / "real/sub").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real")
    (tmp_path / "real/sub/w.bin").write_bytes(b"odd" + W.tobytes() + b"more")
    tensor = external("sub/w.bin", offset=3, length=24)
    content = model(initializer=[tensor], node=[node("Constant", "", "y", value=tensor)])
    (tmp_path / "real/m.onnx").write_bytes(content)
    monkeypatch.chdir(tmp_path)
    document = read("link/m.onnx")
    assert_same(document.initializers["w"], W)
    assert_same(document.nodes[0].attributes["value"], W)


@pytest.mark.parametrize("inner", ["", "onnx"])
def test_the_hub_cache_may_link_to_its_blobs_only(tmp_path, inner):
    blobs, folder = tmp_path / "models--a--b/blobs", tmp_path / "models--a--b/snapshots/c" / inner
    folder.mkdir(parents=True)
    blobs.mkdir()
    for name, blob, content in ("m.onnx", "1", model(initializer=[external()])), ("w.bin", "2", W):
        (blobs / blob).write_bytes(content)
        (folder / name).symlink_to(os.path.relpath(blobs / blob, folder))
    assert_same(read(folder / "m.onnx").initializers["w"], W)
    (shared := tmp_path / "blobs/ab").mkdir(parents=True)
    (blobs / "2").symlink_to((blobs / "2").rename(shared / "abcd"))
    assert_same(read(folder / "m.onnx").initializers["w"], W)
    shared.symlink_to(shared.rename(tmp_path / "private"))
    with pytest.raises(ModelError, match="outside the model's folder"):
        read(folder / "m.onnx")


@pytest.mark.parametrize("location", ["../private", "{}/private", "link", "up/private"])
def test_external_data_outside_the_folder_is_refused(load, tmp_path, location):
    (tmp_path / "private").write_bytes(W)
    (folder := tmp_path / "model").mkdir()
    (folder / "link").symlink_to("../private")
    (folder / "up").symlink_to("..")
    with pytest.raises(ModelError, match="outside the model's folder"):
        load(model(initializer=[external(location.format(tmp_path))]), folder)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "absent"}, "No such file"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": "loop"}, "symbolic links"),
        ({"location": "a\0"}, "null"),
        ({"offset": 1}, "cut off at 24 bytes"),
        ({"offset": -1}, "negative"),
        ({"offset": "far"}, "far"),
        ({"length": 20}, "needs 24 bytes"),
    ],
)
def test_bad_external_data(load, tmp_path, entries, cause):
    (tmp_path / "w.bin").write_bytes(W)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(ModelError, match=rf"m\.onnx: tensor 'w': external data .*{cause}"):
        load(model(initializer=[external(**entries)]))


def test_mutated_files_load_or_raise_model_error(load, tmp_path, rng):
    (tmp_path / "w.bin").write_bytes(W)
    typed = [helper.make_tensor(f"t{code}", code, [2], [1, 0]) for code in (1, 7, 9, 10, 11, 16)]
    constant = node("Constant", "", "c", value=numpy_helper.from_array(W))
    content = model(
        {"cycnn.format": "1"},
        initializer=[external(offset=0, length=24), *typed],
        node=[constant, node("Odd", "xwc", "y", a=1, b=0.5, c="text", d=[1, 2], e=["a"])],
    )
    outcomes = set()
    for _ in range(int(os.environ.get("CYCNN_MUTATIONS", 3000))):
        mutant = bytearray(content)
        for start in rng.integers(len(mutant), size=rng.integers(1, 3)):
            removed, added = rng.choice([0, 1, 4], 2) if rng.random() < 0.2 else (1, 1)
            mutant[start : start + removed] = rng.bytes(added)
        try:
            load(mutant)
            outcomes.add("read")
        except ModelError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_published_models_read_as_the_onnx_package_reads_them(data):
    paths = sorted(data.glob("*/*.onnx"))
    assert paths
    for path in paths:
        document, graph = read(path), onnx.load(path).graph
        assert list(document.initializers) == [tensor.name for tensor in graph.initializer]
        for tensor in graph.initializer:
            assert_same(document.initializers[tensor.name], numpy_helper.to_array(tensor))
        assert [port.name for port in document.outputs] == [port.name for port in graph.output]
        nodes = {found.outputs: found for found in document.nodes}
        assert len(nodes) == len(graph.node)
        for expected in graph.node:
            found = nodes[tuple(expected.output)]
            assert (found.op_type, found.inputs) == (expected.op_type, tuple(expected.input))
            assert len(found.attributes) == len(expected.attribute)
            for attribute in expected.attribute:
                wanted = helper.get_attribute_value(attribute)
                if isinstance(wanted, TensorProto):
                    wanted = numpy_helper.to_array(wanted)
                elif isinstance(wanted, bytes):
                    wanted = wanted.decode()
                assert_same(found.attributes[attribute.name], wanted)


def test_reading_imports_neither_onnx_nor_safetensors():
    code = "import sys, cycnn.onnx.reading; print({'onnx', 'safetensors'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
