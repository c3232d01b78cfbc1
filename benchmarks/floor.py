"""The least time that a network's convolutions could take on one core."""

import math
from dataclasses import replace

import onnx

from benchmarks import contest, models
from benchmarks.options import Options
from benchmarks.suites import gemm
from benchmarks.worker import Job

WINOGRAD_SAVING = 4  # F(4x4,3x3) takes 36 multiplies for 144
#: Products that stay in cache, and are long enough to hide the call.
PRODUCTS = ((384, 192, 192), (240, 256, 256), (480, 384, 384), (512, 512, 512))
PRODUCERS = {
    "cycnn": "cycnn's `ops.gemm`",
    "cycnn-packed": "cycnn's `nn.Linear`, whose weights are packed beforehand",
    "numpy": "NumPy's `matmul`",
}


def multiplies(model: models.Model) -> int:
    """Count the convolutions' multiplies for one input, with Winograd where it applies."""
    proto = onnx.shape_inference.infer_shapes(onnx.load(models.static_copy(model)), data_prop=True)
    graph = proto.graph
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer} | {
        value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    total = 0
    for node in graph.node:
        if node.op_type not in ("Conv", "ConvTranspose"):
            continue
        settings = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        forward = node.op_type == "Conv"
        weights = shapes.get(node.input[1], [0])
        values = shapes.get(node.output[0] if forward else node.input[0], [0])
        if 0 in (*weights, *values):
            return 0  # ONNX cannot tell a shape, so there is no floor.
        dense = forward and weights[2:] == [3, 3] and settings.get("group", 1) == 1
        steps = {*settings.get("strides", [1]), *settings.get("dilations", [1])}
        count = math.prod(values) * math.prod(weights[1:])
        total += count // WINOGRAD_SAVING if dense and steps == {1} else count
    return total


def _case(m: int, k: int, n: int) -> contest.Case:
    case = gemm.case(m, k, n, threads=1)
    packed = Job("cycnn", "packed_product", case.jobs["cycnn"].args)
    return replace(case, jobs=case.jobs | {"cycnn-packed": packed}, rounds=3, seconds=0.02)


def peak(options: Options) -> tuple[float, str]:
    """Return the most multiplies a second that any product reaches, and which product it is."""
    results = contest.hold((_case(*s) for s in PRODUCTS), replace(options, engines=[]), reuse=True)
    return max(
        (math.prod(shape) / min(entry.times), f"{result.name} by {PRODUCERS[engine]}")
        for result, shape in zip(results, PRODUCTS, strict=True)
        for engine, entry in result.finishers().items()
    )
