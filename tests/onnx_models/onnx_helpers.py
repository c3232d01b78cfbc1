"""Small ONNX files, and ONNX Runtime as their reference."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import cycnn


def runtime(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)

    def run(*arrays):
        return session.run(
            None, {p.name: x for p, x in zip(session.get_inputs(), arrays, strict=True)}
        )

    return run


def as_list(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def assert_close(got, expected, tolerance=2e-4):
    """Each output is within `tolerance` of its largest value."""
    for a, b in zip(as_list(got), as_list(expected), strict=True):
        assert a.shape == b.shape
        b = b.astype(np.float64)
        # ONNX Runtime's sigmoid is off by up to 2e-7, however small the result.
        np.testing.assert_allclose(a, b, 0, max(tolerance * np.abs(b).max(initial=0), 3e-7))


def node(op_type, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and "-" is an omitted one."""
    inputs, outputs = ([name.strip("-") for name in text.split()] for text in (inputs, outputs))
    return helper.make_node(op_type, inputs, outputs, **attributes)


def tensor(numbers, name=None):
    array = np.asarray(numbers)
    return numpy_helper.from_array(array.astype("f4") if array.dtype == "f8" else array, name)


def build(path, nodes, shape=None, outputs="y", opset=19, **initializers):
    """Write a file with the float input "x", and load it."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [helper.make_empty_tensor_value_info(name) for name in outputs.split()],
        [tensor(numbers, name) for name, numbers in initializers.items()],
    )
    imports = [helper.make_opsetid("", opset)]
    onnx.save(helper.make_model(graph, opset_imports=imports, ir_version=10), path)
    return cycnn.load(path)
