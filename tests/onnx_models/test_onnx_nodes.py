"""ONNX's own test cases: each passes, or is refused for one of the reasons that are listed here."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx_helpers import as_list

import cycnn
from cycnn.errors import ModelError
from cycnn.onnx.document import Node
from cycnn.onnx.replay import needs_numbers
from cycnn.ops.exchange import IMPORTERS

REASONS = [
    r"element type \((float[48]|u?int[24]|string)\) is unsupported",
    "sequences, maps and optionals are unsupported",
    "3-D (Conv|ConvTranspose|AveragePool|LpPool|MaxPool)",
    "the further outputs of (BatchNormalization|Dropout|MaxPool)",
    "training_mode is unsupported",
    r"\(MaxPool\): expected float32, got uint8",
    "opset [1-6] is too old",
]

with warnings.catch_warnings(action="ignore"):
    CASES = [
        case
        for case in collect_testcases()
        if all(not n.domain and n.op_type in IMPORTERS for n in case.model.graph.node)
    ]


def as_array(item):
    array = numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else item
    return array.astype("f4") if getattr(array, "dtype", None) == "bfloat16" else array


def with_settings_stored(model, arrays):
    """The cases pass shapes and axes as inputs, where a real model holds them."""
    settings = set()
    for node in reversed(model.graph.node):
        ours = Node(node.op_type, "", (), (), {})
        feeds = node.op_type not in ("Shape", "Size") and settings.intersection(node.output)
        settings.update(x for i, x in enumerate(node.input) if feeds or needs_numbers(ours, i))
    inputs = []
    for port, array in zip(model.graph.input, arrays, strict=True):
        if port.name in settings:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), port.name))
        else:
            inputs.append(array)
    return inputs


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case, path, request):
    inputs, expected = (list(map(as_array, items)) for items in case.data_sets[0])
    inputs = with_settings_stored(case.model, inputs)
    onnx.save(case.model, path)
    try:
        model = cycnn.load(path)
    except ModelError as error:
        if not re.search("|".join(REASONS), str(error)):
            raise
        request.node.user_properties.append(("refused", str(error)))
        return
    halves = any(
        p.type.tensor_type.elem_type in (10, 16)
        for p in (*case.model.graph.input, *case.model.graph.output)
    )
    rtol, atol = (1e-2, 1e-2) if halves else (case.rtol, max(case.atol, 1e-6))
    for got, wanted in zip(as_list(model(*inputs)), expected, strict=True):
        assert got.shape == wanted.shape
        if wanted.dtype.kind == "f":
            assert got.dtype.kind == "f"
            np.testing.assert_allclose(got, wanted, rtol, atol)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)
