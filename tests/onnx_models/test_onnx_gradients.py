"""Each operator's values against ONNX Runtime, and its gradients against finite differences."""

import numpy as np
import pytest
from onnx_helpers import as_list, assert_close, build, node, runtime, tensor

import cycnn

SHAPE = (2, 4, 5, 6)
_random = np.random.default_rng(1)
VECTOR, ROW = _random.uniform(0.5, 1.5, (2, 6))
CHANNELS = {"g": VECTOR[:4], "h": ROW[:4]}


def case(op_type, inputs="x", outputs="y", given=None, opset=21, before=(), **attributes):
    nodes = [*before, node(op_type, inputs, outputs, **attributes)]
    return pytest.param(nodes, outputs, opset, given or {}, id=op_type)


def resize(scales, **attributes):
    return case("Resize", "x - s", given={"s": np.float32([1, 1, *scales])}, **attributes)


POSITIVE = {"before": [node("Abs", "x", "a")]}
OTHER = {"before": [node("ReduceMean", "x k", "m"), node("Exp", "m", "b")], "given": {"k": [2]}}
UNARY = "Abs Ceil Celu Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu LogSoftmax Mish"
UNARY += " Neg Relu Round Selu Sigmoid Sign Sin Softmax Softplus Softsign Tanh ThresholdedRelu"
UNARY += " Flatten GlobalAveragePool GlobalMaxPool Identity LpNormalization Transpose"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
CASES = [
    *[case(name) for name in UNARY.split()],
    *[case(name, "a", **POSITIVE) for name in ("Log", "Sqrt", "Reciprocal")],
    *[
        case(name, "x b", **OTHER)
        for name in ["Add", "Sub", "Mul", "Div", "Max", "Min", "Mean", "Sum"]
    ],
    *[case(f"Reduce{n}", "a k", given={"k": [-1, 2]}, **POSITIVE) for n in REDUCTIONS.split()],
    case("Pow", "b x", **OTHER),
    case("Pow", "x e", given={"e": 4}),
    case("Mod", "x b", fmod=1, **OTHER),
    case("Where", "c x n", before=[node("Sin", "x", "n"), node("Greater", "n x", "c")]),
    case("Clip", "x l h", given={"l": -0.5, "h": 0.7}),
    case("Clip", opset=9, min=-0.5, max=0.7),
    case("PRelu", "x s", given={"s": VECTOR}),
    case("Cast", to=1),
    case("InstanceNormalization", "x g h", given=CHANNELS),
    case("GroupNormalization", "x g h", given=CHANNELS, num_groups=2),
    case("LayerNormalization", "x g h", given={"g": VECTOR, "h": ROW}),
    case("LRN", size=3, alpha=0.5),
    case("GlobalLpPool", p=3),
    case("LpPool", kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 0, 1], ceil_mode=1),
    case("Concat", "x b x", axis=2, **OTHER),
    case("Split", "x", "y z", axis=2, num_outputs=2),
    case("Split", "x", "y z", opset=11, axis=-1, split=[1, 5]),
    case("Slice", "x s e a t", given={"s": [-1, 1], "e": [-99, 99], "a": [3, 2], "t": [-2, 3]}),
    case("Slice", opset=9, starts=[1], ends=[3], axes=[1]),
    *[case("Gather", "x i", given={"i": i}, axis=2) for i in (-2, [4, 2, 0], [[1, 1], [-1, 0]])],
    *[
        case("Pad", "x p", given={"p": [0, 0, 2, 0, 0, 1, 1, 3]}, mode=mode)
        for mode in ("constant", "reflect", "edge", "wrap")
    ],
    case("Pad", opset=9, pads=[0, 0, -1, 2, 0, 0, 1, -2], value=0.5),
    case("Reshape", "x s", given={"s": [0, -1, 3]}),
    case("Squeeze", "b k", **OTHER),
    case("Unsqueeze", opset=11, axes=[-1, 1]),
    case("Expand", "b s", before=OTHER["before"], given={"k": [2], "s": [1, 3, 6]}),
    case("Tile", "x r", given={"r": [1, 2, 1, 3]}),
    *[case("DepthToSpace", blocksize=2, mode=mode) for mode in ("DCR", "CRD")],
    case("SpaceToDepth", "t", before=[node("Transpose", "x", "t", perm=[0, 2, 1, 3])], blocksize=2),
    *[
        resize(scales, mode=mode, coordinate_transformation_mode=coordinates)
        for scales in ([2, 3], [0.7, 1.6])
        for mode in ("nearest", "linear", "cubic")
        for coordinates in ("half_pixel", "align_corners", "asymmetric")
    ],
    resize([0.6, 0.5], mode="linear", antialias=1),
    *[
        case(name, "x s", given={"s": np.float32([1, 1, *scales])}, opset=opset, mode=mode)
        for name, opset, scales in [("Upsample", 9, [2, 1.5]), ("Resize", 10, [0.6, 2.5])]
        for mode in ("nearest", "linear")
    ],
    case("Upsample", opset=7, scales=[1.0, 1.0, 2.0, 3.0]),
]


@pytest.mark.parametrize(("nodes", "outputs", "opset", "given"), CASES)
def test_values_saving_and_gradients(nodes, outputs, opset, given, path, rng):
    model = build(path, nodes, ("N", *SHAPE[1:]), outputs, opset, **given)
    x = rng.standard_normal(SHAPE, np.float32)
    expected = runtime(path)(x)
    assert_close(model(x), expected)
    cycnn.save(model, path, SHAPE[1:])
    assert_close(runtime(path)(x), expected)

    model, x = model.astype(np.float64), x.astype(np.float64)
    upstream = [rng.standard_normal(y.shape) for y in as_list(model(x, training=True))]
    dx = model.backward(*upstream)
    start, gradients = model.state_dict(), model.gradients()
    direction = rng.standard_normal(SHAPE)
    moves = {name: rng.standard_normal(weight.shape) for name, weight in start.items()}

    def loss(step):
        model.load_state_dict({name: start[name] + step * moves[name] for name in start})
        return sum(map(np.vdot, as_list(model(x + step * direction)), upstream))

    slope = np.vdot(dx, direction) + sum(np.vdot(gradients[name], moves[name]) for name in start)
    assert slope == pytest.approx((loss(1e-7) - loss(-1e-7)) / 2e-7, rel=1e-5, abs=1e-6)


def test_a_product_with_a_zero_factor(path):
    model = build(path, [node("ReduceProd", "x")])
    model(np.float32([2, 0, 3]), training=True)
    assert model.backward([1.0]).tolist() == [0, 6, 0]


def test_a_weight_in_a_constant_node_learns(path):
    nodes = [node("Constant", "", "w", value=tensor([[2.0]])), node("MatMul", "x w")]
    model = build(path, nodes)
    model(np.float32([[3]]), training=True)
    model.backward([[1.0]], lr=0.5)
    assert model(np.float32([[1]])).item() == 0.5
