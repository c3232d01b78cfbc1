"""Files with odd attributes, settings and wiring give a result or a CycnnError."""

import os
import random
import tracemalloc
from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_helpers import as_list, build, node
from test_onnx_gradients import CASES, CHANNELS, SHAPE

import cycnn
from cycnn.errors import CycnnError
from cycnn.nn.calling import Inference, Training
from cycnn.ops.exchange import IMPORTERS
from cycnn.plan import memory

ROUNDS = int(os.environ.get("CYCNN_MUTATIONS", "400"))
INTEGERS = [-(2**63), -(2**31), -7, -2, -1, 0, 0, 1, 1, 2, 3, 4, 7, 2**40, 2**63 - 1]
REALS = [np.nan, np.inf, -np.inf, -1.0, 0.0, 1e-30, 0.3, 1.0, 2.5, 1e30]
WINDOW = {"kernel_shape": [2, 2], "strides": [1, 2], "pads": [1, 0, 0, 1], "dilations": [1, 2]}
SEEDS = [case.values for case in CASES] + [
    ([layer], "y", 21, {"w": np.ones((4, 2, 2, 2)), "m": np.ones((6, 3)), **CHANNELS})
    for layer in [
        node("Conv", "x w g", group=2, **WINDOW),
        node("ConvTranspose", "x w g", group=2, output_padding=[0, 1], **WINDOW),
        node("MaxPool", "x", ceil_mode=1, **WINDOW),
        node("AveragePool", "x", count_include_pad=1, **WINDOW),
        node("BatchNormalization", "x g h h g", epsilon=0.1, momentum=0.5),
        node("MatMul", "x m"),
    ]
    for _ in range(8)
]


def changed(value, pick):
    if isinstance(value, list):
        items = [*value, pick(INTEGERS)][: pick([len(value)] * 6 + [0, 1, len(value) + 1])]
        kind = type(value[0]) if value else int
        return [kind(changed(item, pick) if pick([0, 0, 1]) else item) for item in items]
    return pick(REALS if isinstance(value, float) else INTEGERS)


def mutate(graph, pick):
    target = pick(graph.node)
    kind = pick(["attribute", "attribute", "numbers", "numbers", "shape", "operator", "wiring"])
    if kind == "attribute" and target.attribute:
        old = pick(target.attribute)
        old.CopyFrom(
            helper.make_attribute(old.name, changed(helper.get_attribute_value(old), pick))
        )
    elif kind == "numbers" and graph.initializer:
        old = pick(graph.initializer)
        array = numpy_helper.to_array(old)
        new = np.array(changed(array.ravel().tolist() if array.ndim else array.item(), pick))
        new = new.reshape(array.shape) if new.size == array.size else new
        old.CopyFrom(numpy_helper.from_array(new.astype(pick([array.dtype] * 4 + ["?"])), old.name))
    elif kind == "shape":
        dims = graph.input[0].type.tensor_type.shape.dim
        pick(dims).dim_value = pick([0, 1, 1, 2, 9])
        del dims[pick([1, 2, 3, 4, 4, 4]) :]
    elif kind == "operator":
        target.op_type = pick(sorted(IMPORTERS))
    elif kind == "wiring":
        names = ["", "x", *(tensor.name for tensor in graph.initializer)]
        target.input[pick([0, 1, 2]) :] = [pick(names) for _ in range(pick([1, 2]))]


@pytest.mark.parametrize("seed", range(4))
def test_mutated_graphs(seed, path):
    pick, ran = random.Random(seed).choice, 0
    for _ in range(ROUNDS // 4):
        nodes, outputs, opset, given = pick(SEEDS)
        build(path, nodes, SHAPE, outputs, opset, **given)
        mutant = onnx.load(path)
        for _ in range(pick([1, 2, 3])):
            with suppress(ValueError, OverflowError):  # some changes cannot be written
                mutate(mutant.graph, pick)
        onnx.save(mutant, path)
        with suppress(CycnnError):
            model = cycnn.load(path)
            x = np.ones([3 if size is None else size for size in model.input_shapes[0]], "f4")
            model(x)
            model.backward(*map(np.ones_like, as_list(model(x, training=True))))
            ran += 1
    assert 0 < ran < ROUNDS // 4


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize(("size", "empty"), [(2**27, False), (2**27, True), (2**40, False)])
def test_a_huge_size_is_refused_before_any_table_is_made(path, monkeypatch, axis, size, empty):
    monkeypatch.setattr(memory, "memory_at_hand", lambda: 32 << 20)
    shape = [size if a == axis else n for a, n in enumerate(SHAPE)]
    shape[axis - 1] *= not empty
    layers = [node("Conv", "x w", "a"), node("Conv", "a w", "b"), node("Conv", "b w")]
    chain = layers, "y", 21, {"w": np.ones((4, 4, 2, 2))}
    tracemalloc.start()
    try:
        for nodes, outputs, opset, given in [chain, *SEEDS[: len(CASES)], *SEEDS[len(CASES) :: 8]]:
            for plan in (Inference, Training):
                with suppress(CycnnError):
                    model = build(path, nodes, shape, outputs, opset, **given)
                    plan(model, [(tuple(shape), np.dtype("f4"))])
            assert tracemalloc.get_traced_memory()[1] < 200 << 20, nodes[-1].op_type
    finally:
        tracemalloc.stop()
