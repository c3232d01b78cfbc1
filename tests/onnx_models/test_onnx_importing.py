import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_helpers import as_list, assert_close, build, node, runtime, tensor

import cycnn
from cycnn import nn
from cycnn.errors import DtypeError, ModelError, ShapeError
from cycnn.ops.conv.choice import forced_tile

_random = np.random.default_rng(2)
FILTERS, CONV = _random.standard_normal((4, 4, 3, 3)), node("Conv", "x w", "c")
NUMBERS = {"w": FILTERS, "b": _random.random(4), "zero": 0.0, "half": 0.5, "one": 1.0}
NUMBERS |= {"three": 3.0, "six": 6.0, "sixth": 1 / 6, "root": 2**0.5}


def steps(text):
    """Nodes from lines of "output = Operator inputs", parted by semicolons."""
    lines = (line.split(maxsplit=3) for line in text.split(";"))
    return [node(op_type, inputs, output) for output, _, op_type, inputs in lines]


def kernels(model):
    (plan,) = model._caller.plans.values()
    return [step.kernel for step in plan.forward.steps]


RAMP = "a = Add c three; r = Clip a zero six"
ERROR = "d = Div c root; e = Erf d; g = Add e one"
TO_LAST, TO_FIRST = ({"perm": perm} for perm in ([0, 2, 3, 1], [0, 3, 1, 2]))
ABSORBED = {
    "hard swish": [CONV, *steps(f"{RAMP}; m = Mul c r; y = Div m six")],
    "hard swish, gate first": [CONV, *steps(f"{RAMP}; m = Mul sixth r; y = Mul m c")],
    "hard sigmoid": [CONV, *steps(f"{RAMP}; y = Div r six")],
    "gelu": [CONV, *steps(f"{ERROR}; m = Mul c g; y = Mul m half")],
    "gelu, half first": [CONV, *steps(f"{ERROR}; m = Mul c half; y = Mul m g")],
    "gelu, gate first": [CONV, *steps(f"{ERROR}; m = Mul half g; y = Mul c m")],
    "division": [CONV, *steps("d = Div c three; y = Relu d")],
    "zero padding": steps("p = Pad x first; y = Conv p w"),
    "channels last": [
        node("Transpose", "x", "l", **TO_LAST),
        node("Pad", "l last", "p"),
        node("Transpose", "p", "f", **TO_FIRST),
        node("Conv", "f w", "c"),
        node("Transpose", "c", "t", **TO_LAST),
        *steps("a = Add t b; s = Sigmoid a; m = Mul a s"),
        node("Transpose", "m", **TO_FIRST),
    ],
}


@pytest.mark.parametrize("name", ABSORBED)
def test_a_convolution_absorbs_what_exporters_spell_out(name, path, rng):
    x = rng.standard_normal((2, 4, 6, 7), np.float32)
    plain = build(path, [node("Conv", "x w")], w=FILTERS)
    pads = {"first": [0, 0, 0, 1, 0, 0, 2, 1], "last": [0, 0, 1, 0, 0, 2, 1, 0]}
    model = build(path, ABSORBED[name], **NUMBERS, **pads)
    with forced_tile(0):
        assert_close(model(x), runtime(path)(x))
        plain(x)
    assert kernels(model) == kernels(plain)


@pytest.mark.parametrize(
    "text",
    [
        f"{RAMP}; m = Mul c r; y = Div m three",
        f"{RAMP}; m = Mul a r; y = Div m six",
        f"{ERROR}; m = Mul d g; y = Mul m half",
        "p = Pad x first one; y = Conv p w",
    ],
)
def test_near_misses_keep_their_meaning(text, path, rng):
    model = build(path, [CONV, *steps(text)], **NUMBERS, first=[0, 0, 1, 1] * 2)
    x = rng.standard_normal((2, 4, 6, 7), np.float32)
    assert_close(model(x), runtime(path)(x))


FOR_ONE_SAMPLE = {
    "a stated 1": steps("y = Reshape x flat"),
    "stated sizes": steps("y = Resize x - - sizes"),
    "a mean of everything": steps("m = ReduceMean x; y = Sub x m"),
    "a scalar": [node("ReduceMax", "x", keepdims=0)],
    "no batch axis": steps("s = Squeeze x; y = Softmax s"),
    "softmax over the first axis": [node("Reshape", "x rows", "r"), node("Softmax", "r", axis=0)],
    "the first sample": steps("g = Gather x index; y = Add x g"),
    "a reversed first axis": steps("r = Reshape x rows; y = Slice r minus far index minus"),
    "a product with itself": steps("r = Reshape x rows; t = Transpose r; y = MatMul t r"),
    "joined samples": [node("Concat", "x x", "j", axis=0), node("Reshape", "j flat")],
    "a joined constant": [node("Concat", "x plane", axis=1)],
    "a tiled first axis": steps("t = Tile x twice; y = Reshape t flat"),
    "its own size": [node("Size", "x", "n"), node("Cast", "n", "f", to=1), node("Div", "x f")],
    "unequal ranks": steps("r = Reshape x flat; d = Reshape x deep; y = Add d r"),
    "its own filter": steps("y = Conv x x"),
}


@pytest.mark.parametrize("batch", [2, 3])
@pytest.mark.parametrize("name", FOR_ONE_SAMPLE)
def test_a_file_for_one_sample_treats_each_alone(name, batch, path, rng):
    settings = {"flat": [1, -1], "rows": [-1, 3], "sizes": [1, 2, 6, 6], "deep": [1, 1, -1]}
    settings |= {"index": [0], "minus": [-1], "far": [-99], "twice": [2, 1, 1, 1]}
    model = build(path, FOR_ONE_SAMPLE[name], (1, 2, 3, 3), plane=np.ones((1, 1, 3, 3)), **settings)
    x = rng.standard_normal((batch, 2, 3, 3), np.float32)
    samples = [runtime(path)(x[index : index + 1])[0] for index in range(batch)]
    join = np.concatenate if samples[0].shape[:1] == (1,) else np.stack
    assert_close(model(x), join(samples))
    cycnn.save(model, path)
    assert_close(runtime(path)(x[:1]), samples[0])
    assert_close(cycnn.load(path)(x), join(samples))


def test_tiling_the_first_axis_of_a_reshape_keeps_samples_apart(path, rng):
    model = build(path, steps("f = Flatten x; y = Tile f twice"), (1, 2, 3), twice=[2, 1])
    x = rng.random((3, 2, 3), np.float32)
    assert_close(model(x), np.stack([runtime(path)(sample[None])[0] for sample in x]))


@pytest.mark.parametrize("batch", [1, "N"])
def test_as_strided_saves_under_a_new_head(batch, path, rng):
    """How PyTorch's newer exporter writes ConvNeXt's pooling."""
    nodes = steps("p = GlobalAveragePool x; f = Reshape p flat")
    if batch == "N":
        nodes += steps("s = Shape x; n = Gather s zero; r = Range zero n one; m = Mul r four")
        nodes += steps("u = Unsqueeze m axes; i = Add u channels")
    nodes += steps(f"y = Gather f {'i' if batch == 'N' else 'channels'}")
    numbers = {"flat": [-1], "zero": 0, "one": 1, "four": 4, "axes": [1]}
    body = build(path, nodes, (batch, 4, 2, 2), channels=[[0, 1, 2, 3]], **numbers)
    model, x = nn.Sequential(body, nn.Linear(4, 2)), rng.random((3, 4, 2, 2), np.float32)
    cycnn.save(model, path, x.shape[1:])
    assert_close(runtime(path)(x), model[1](x.mean((2, 3))))


def test_normalising_zeros_has_a_finite_gradient(path):
    model, x = build(path, steps("y = LpNormalization x")), np.zeros((2, 3), np.float32)
    assert np.isfinite(model.backward(model(x, training=True) + 1)).all()


def test_loading_leaves_the_exporter_alone():
    code = "import sys, cycnn; cycnn.load; assert 'cycnn.onnx.exporting' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_batch_norm_trains_on_the_whole_batch(path, rng):
    vectors = {"g": [1.0], "h": [0.0], "m": [0.0], "v": [1.0]}
    model = build(path, [node("BatchNormalization", "x g h m v")], (1, 1), **vectors)
    x = rng.standard_normal((5, 1), np.float32)
    assert_close(model(x, training=True), nn.BatchNorm1d(1)(x, training=True))


def test_weights_are_told_from_fixed_numbers(path):
    vector = np.ones((4, 1, 1))
    nodes = [
        node("Constant", "", "bias", value=tensor(vector)),
        *steps("a = Sub x mean; n = Mul a spread; c = Conv n w; d = Add c bias; r = Relu d"),
        *steps("e = Mul r gain; f = Mul e half; s = Identity scales; u = Resize f - s"),
        *steps("v = Add u anchors; m = Identity ones; y = BatchNormalization v ones b b2 m"),
    ]
    vectors = dict.fromkeys(["mean", "spread", "gain"], vector)
    vectors |= dict.fromkeys(["scales", "ones", "b2"], np.ones(4))
    model = build(path, nodes, ("N", 4, "H", "W"), **NUMBERS, **vectors, anchors=np.ones((4, 3, 3)))
    cycnn.save(model, path)
    for candidate in (model, cycnn.load(path)):
        found = {name: p.trainable for name, p in candidate.named_parameters()}
        learnt = dict.fromkeys(["w", "bias", "gain", "ones", "b"], True)
        assert found == learnt | {"b2": False, "m": False}


def test_shape_arithmetic_leaves_no_steps(path, rng):
    nodes = [node("Shape", "x", "s"), node("Cast", "s", "f", to=11)]
    nodes += [node("CastLike", "factors f", "k"), *steps("m = Mul f k; g = Floor m")]
    nodes += [node("Cast", "g", "sizes", to=7), node("Resize", "x - - sizes")]
    model = build(path, nodes, factors=[1, 1, 2, 3.1])
    x = rng.random((2, 3, 4, 5), np.float32)
    assert_close(model(x), runtime(path)(x))
    assert set(kernels(model)) == {"Blend"}


def test_cut(path, rng):
    model = build(path, [CONV, *steps("r = Relu c; y = Conv r v")], w=FILTERS, v=FILTERS)
    x = rng.random((2, 4, 6, 7), np.float32)
    part, before = model.cut(["r", "c"]), model(x)
    assert dict(part.named_parameters()) == {"w": dict(model.named_parameters())["w"]}
    part.load_state_dict({"w": 2 * FILTERS})
    assert_close(model(x), 2 * before)
    rectified, raw = pickle.loads(pickle.dumps(part))(x)
    assert_close(rectified, raw.clip(0))
    with pytest.raises(ModelError, match=r"no layer or value named 'rr'.*'r'"):
        model.cut("rr")


def test_a_cut_model_saves_with_open_sizes_and_present_weights(path, rng):
    part = build(path, [CONV, node("Relu", "c")], ("N", 4, "H", "W"), w=FILTERS).cut("c")
    part.load_state_dict({"w": -FILTERS})
    cycnn.save(part, path)
    onnx.checker.check_model(path, full_check=True)
    x = rng.random((2, 4, 6, 7), np.float32)
    assert_close(runtime(path)(x), part(x))


def test_one_error_lists_everything(path):
    nodes = [
        node("Einsum", "x", "a", equation="i->i"),
        node("Relu", "a", "b", slope=1.0),
        node("Conv", "b w", "c", strides=[0, 1], group=1.5, auto_pad="ODD"),
        node("MaxPool", "c", "d", kernel_shape=[2, 2, 2]),
        node("Cast", "d", "e", to=8),
        node("Concat", "e -"),
    ]
    with pytest.raises(ModelError, match=r"model\.onnx") as caught:
        build(path, nodes, w=FILTERS)
    faults = ["Einsum", "slope", "strides=(0, 1)", "group=1.5", "'ODD'", "3-D MaxPool", "to=8"]
    for fault in [*faults, "attribute axis", "without its input"]:
        assert fault in str(caught.value)


def test_shapes_that_cannot_fit_are_refused_at_load(path):
    with pytest.raises(ModelError, match=r"model\.onnx: node 'c' \(Conv\): expected 4 channels"):
        build(path, [CONV], ("N", 3, 8, 8), "c", w=FILTERS)


def test_a_wrong_input_says_what_to_do(path):
    model = build(path, [CONV], (1, 4, 8, 8), "c", w=FILTERS)
    with pytest.raises(ShapeError, match=r"transpose\(0, 3, 1, 2\)"):
        model(np.zeros((1, 8, 8, 4), "f4"))
    with pytest.raises(DtypeError, match="255"):
        model(np.zeros((1, 4, 8, 8), "u1"))
    assert as_list(model(np.zeros((0, 4, 8, 8), "f4")))[0].shape == (0, 4, 6, 6)


def test_an_index_out_of_range(path):
    model = build(path, [node("Cast", "x", "i", to=7), node("Gather", "t i")], t=[1.0, 2.0])
    assert model(np.float32([1, -2])).tolist() == [2, 1]
    with pytest.raises(ModelError, match="Gather"):
        model(np.float32([2, 0]))


def test_a_norm_without_weights_gets_none(path):
    fixed = [
        node("Constant", "", name, value=tensor([n] * 4)) for name, n in [("g", 1.0), ("h", 0.0)]
    ]
    assert not build(path, [*fixed, node("InstanceNormalization", "x g h")]).parameters()


def write_typed(path, nodes, inputs, output, *initializers):
    ports = [
        [onnx.helper.make_tensor_value_info(*port) for port in side] for side in (inputs, [output])
    ]
    graph = onnx.helper.make_graph(nodes, "test", *ports, initializers)
    imports = [onnx.helper.make_opsetid("", 17)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=imports, ir_version=10), path)
    return cycnn.load(path)


def test_several_inputs_of_several_types(path, rng):
    nodes = [node("Cast", "pixels", "f", to=1), node("Where", "mask f fill")]
    inputs = [("pixels", 2, (1, 3)), ("mask", 9, (1, 3)), ("fill", 1, (3,))]
    model = write_typed(path, nodes, inputs, ("y", 1, (1, 3)))
    pixels, mask = rng.integers(256, size=(4, 3), dtype="u1"), rng.random((4, 3)) < 0.5
    fill = np.float32([-1, -2, -3])
    assert_close(model(pixels, mask, fill), np.where(mask, pixels, fill))
    assert_close(model(pixels, mask[:1], fill), np.where(mask[:1], pixels, fill))
    with pytest.raises(ShapeError, match="first sizes"):
        model(pixels, mask[:2], fill)
    with pytest.raises(ShapeError, match=r"3 inputs \(pixels, mask, fill\)"):
        model(pixels)


def test_half_precision_is_computed_and_saved_in_float32(path):
    nodes = [node("Cast", "x", "h", to=10), node("MatMul", "h w")]
    weight = tensor(np.float16([[300]]), "w")
    model = write_typed(path, nodes, [("x", 1, ("N", 1))], ("y", 10, ("N", 1)), weight)
    cycnn.save(model, path)
    onnx.checker.check_model(path, full_check=True)
    x = np.float32([[301]])
    assert model(x).item() == runtime(path)(x)[0].item() == 90300
