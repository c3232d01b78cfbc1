"""The ONNX files to time, and the form of them that suits the peers best."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks import cache
from benchmarks.options import Options


@dataclass(frozen=True)
class Model:
    path: Path
    shape: tuple[int, ...]  # Of one input, without the batch axis.

    def sample(self, batch: int = 1) -> np.ndarray:
        return np.random.default_rng(0).random((batch, *self.shape), dtype=np.float32)

    def resized(self, height: int, width: int) -> "Model":
        """Return a copy that takes one picture of any size, to be timed at this one."""
        path = _copy(self.path, (1, self.shape[0], "height", "width"))
        return Model(path, (self.shape[0], height, width))


def given(options: Options) -> dict[str, Model]:
    return {path.stem: _from_file(path, tuple(options.shape or ())) for path in options.model}


def known(options: Options) -> dict[str, Model]:
    """Return every network at hand, by name."""
    return {"face": face(options.data)} | _published(options.data) | given(options)


def face(data: Path | None) -> Model:
    """Return the published face network or, without the data folder, one with random weights."""
    path = data / "face-reference" / "face_binary_cls.onnx" if data else _store(_random_face())
    return Model(path, (3, 128, 128))


def _published(data: Path | None) -> dict[str, Model]:
    """Return the data folder's networks that take one picture."""
    if data is None:
        return {}
    folder = data / "onnx"
    return {
        item["name"]: Model(folder / f"{item['name']}.onnx", tuple(item["ran_with"][0][1:]))
        for item in json.loads((folder / "manifest.json").read_text())
        if [len(shape) for shape in item["ran_with"]] == [4]
    }


@functools.cache
def _from_file(path: Path, shape: tuple[int, ...]) -> Model:
    inputs = _inputs(onnx.load(path).graph)
    if len(inputs) != 1:
        raise SystemExit(f"{path} has {len(inputs)} inputs, and the benchmark feeds one")
    shape = shape or tuple(dim.dim_value for dim in inputs[0].type.tensor_type.shape.dim[1:])
    if min(shape, default=0) < 1:
        raise SystemExit(f"{path} leaves its input size open: give --shape")
    return Model(path.resolve(), shape)


def static_copy(model: Model, batch: int = 1) -> Path:
    """Return a float32 copy with a fixed input shape, which lets the peers optimise the most."""
    return _copy(model.path, (batch, *model.shape))


def with_denormals(model: Model) -> Model:
    """Return a copy in which every other filter has decayed into denormal numbers."""
    proto = onnx.load(static_copy(model))
    for tensor in proto.graph.initializer:
        if len(tensor.dims) == 4:
            weights = numpy_helper.to_array(tensor).copy()
            weights[::2] = np.copysign(1e-40, weights[::2])
            tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))
    return Model(_store(proto), model.shape)


@functools.cache
def _copy(path: Path, shape: tuple[int | str, ...]) -> Path:
    proto = onnx.load(path)
    graph = proto.graph
    (source,) = _inputs(graph)
    # Weights that are listed as inputs could be overridden, so ONNX Runtime would not fold them.
    graph.ClearField("input")
    proto.ir_version = max(proto.ir_version, 4)
    graph.input.append(helper.make_tensor_value_info(source.name, TensorProto.FLOAT, shape))
    graph.ClearField("value_info")
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    _widen_float16(graph)
    if shape[0] != 1:
        _open_reshapes(graph)
    if any(opset.domain == "" and opset.version < 13 for opset in proto.opset_import):
        # Some converters misread the older Softmax and Upsample.
        proto = onnx.version_converter.convert_version(proto, 13)
    return _store(onnx.shape_inference.infer_shapes(proto))


def _inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def _constants(graph: onnx.GraphProto) -> dict[str, TensorProto]:
    nodes = {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    return nodes | {tensor.name: tensor for tensor in graph.initializer}


def _widen_float16(graph: onnx.GraphProto) -> None:
    for tensor in _constants(graph).values():
        if tensor.data_type == TensorProto.FLOAT16:
            wide = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
    for node in graph.node:
        for attribute in node.attribute:
            if (node.op_type, attribute.name, attribute.i) == ("Cast", "to", TensorProto.FLOAT16):
                attribute.i = TensorProto.FLOAT
    for output in graph.output:
        if output.type.tensor_type.elem_type == TensorProto.FLOAT16:
            output.type.tensor_type.elem_type = TensorProto.FLOAT


def _open_reshapes(graph: onnx.GraphProto) -> None:
    """Free the Reshapes into which an exporter wrote a batch of 1: a 0 keeps the input's size."""
    constants = _constants(graph)
    for node in graph.node:
        if node.op_type != "Reshape" or node.input[0] in constants:
            continue
        if (tensor := constants.get(node.input[1])) and tensor.dims:
            first, *rest = numpy_helper.to_array(tensor)
            if first == 1:
                tensor.CopyFrom(numpy_helper.from_array(np.array([0, *rest]), tensor.name))
                node.ClearField("attribute")  # `allowzero` would take the 0 literally.


def _store(proto: onnx.ModelProto) -> Path:
    content = proto.SerializeToString()
    return cache.folder(content, lambda to: (to / "model.onnx").write_bytes(content)) / "model.onnx"


def _random_face() -> onnx.ModelProto:
    """Build the face network as it is published: batch norm folded, logits out."""
    rng = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: list[TensorProto] = []

    def add(op: str, weight_shape: tuple[int, ...] = (), **attributes: object) -> None:
        inputs = [nodes[-1].output[0] if nodes else "input"]
        if weight_shape:
            deviation = np.sqrt(2 / np.prod(weight_shape[1:]))
            for shape in (weight_shape, weight_shape[:1]):
                inputs.append(f"weight{len(weights)}")
                values = rng.normal(0, deviation, shape).astype(np.float32)
                weights.append(numpy_helper.from_array(values, inputs[-1]))
        nodes.append(helper.make_node(op, inputs, [f"value{len(nodes)}"], **attributes))

    add("Conv", (16, 3, 3, 3), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    add("Relu")
    add("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    add("Conv", (32, 16, 3, 3), kernel_shape=[3, 3])
    add("Relu")
    add("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    add("Conv", (32, 32, 3, 3), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    add("Relu")
    add("Flatten")
    add("Gemm", (2, 2048), transB=1)
    source = helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, 3, 128, 128])
    logits = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, [1, 2])
    graph = helper.make_graph(nodes, "face", [source], [logits], weights)
    return helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
