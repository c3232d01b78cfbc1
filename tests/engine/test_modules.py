"""Editing, saving and calling modules. A plan must never outlive what it was made from."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file
from small_networks import Residual, conv_norm, pictures, randomised
from tester import Formula, assert_close

import cycnn
from cycnn import nn, ops
from cycnn.errors import DtypeError, ModelError, ShapeError
from cycnn.plan import PlanCache


def network():
    layers = *conv_norm(3, 4), nn.LeakyReLU(), Residual(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(4, 2))


@pytest.fixture
def model(rng):
    return randomised(network(), rng)


@pytest.fixture
def x(rng):
    return pictures(rng, 2, 3, 8, 9)


def assert_same_state(got, wanted):
    np.testing.assert_equal(got.state_dict(), wanted.state_dict())


def subtract_in_place(model, x):
    model[0].weight -= 0.1


EDITS = {
    "assign weights": lambda m, x: setattr(m[0], "weight", np.ones((4, 3, 3, 3))),
    "assign an element": lambda m, x: m[0].bias.__setitem__(1, 5),
    "subtract in place": subtract_in_place,
    "assign folded statistics": lambda m, x: setattr(m[3].first[1].running_var, "data", [9] * 4),
    "replace a parameter": lambda m, x: setattr(m[6], "bias", nn.Parameter([1, 2])),
    "drop a bias": lambda m, x: setattr(m[0], "bias", None),
    "load a state": lambda m, x: m.load_state_dict(network().state_dict()),
    "record statistics": lambda m, x: m(x, training=True),
    "train one layer": lambda m, x: m[0].backward(m[0](x, training=True), lr=0.01),
    "edit through a slice": lambda m, x: m[:1].load_state_dict(network()[:1].state_dict()),
    "change a stride": lambda m, x: setattr(m[0], "stride", 2),
    "change a slope": lambda m, x: setattr(m[2], "negative_slope", 0.5),
    "change epsilon": lambda m, x: setattr(m[1], "eps", 1.0),
    "append": lambda m, x: m.append(nn.Softmax()),
    "insert": lambda m, x: m.insert(1, nn.Tanh()),
    "replace": lambda m, x: m.__setitem__(2, nn.Sigmoid()),
    "delete": lambda m, x: m.pop(3),
    "edit an inner list": lambda m, x: m[3].first.append(nn.Sigmoid()),
    "replace an inner layer": lambda m, x: setattr(m[3], "second", nn.Identity()),
    "convert": lambda m, x: m.astype(np.float64),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_reaches_the_next_call(name, model, x):
    before = model(x)
    EDITS[name](model, x)
    assert not np.array_equal(model(x), before)
    assert_array_equal(model(x), copy.deepcopy(model)(x), strict=True)


class Listed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.options = [nn.ReLU()], {"scale": np.float64(1)}

    def forward(self, x):
        return sum(layer(x) for layer in self.layers) * float(self.options["scale"])


def test_edits_of_plain_lists_and_dicts_reach_the_next_call(x):
    model, identity = Listed(), nn.Identity()
    assert_close(model(x), x.clip(0))
    model.layers[0] = identity
    assert_close(model(x), x)
    for scale in (4, 16, 64):  # the second new number may get the address of the one first seen
        model.options["scale"] *= 2
        model.options["scale"] *= 2
        assert_close(model(x), x * scale)


def test_weights_cannot_be_changed_behind_a_plan(model, x):
    before = model(x)
    for array in model.state_dict().values():
        array[...] = 0
    with pytest.raises(ValueError, match="read-only"):
        model[0].weight.data[...] = 0
    assert_array_equal(model(x), before)


def test_a_sequential_is_a_list_whose_slices_share_layers(model, x):
    assert len(model) == 7
    assert list(model[2:4]) == [model[2], model[-4]]
    assert_close(model[3:](model[:3](x)), model(x))
    assert_array_equal(model[:0](x), x)
    assert "7.weight" in model.insert(0, nn.Identity()).state_dict()
    with pytest.raises(TypeError, match="holds modules"):
        model.append(ops.relu)


def test_a_state_loads_from_a_file(model, x, tmp_path):
    save_file(model.state_dict(), tmp_path / "weights.safetensors")
    other = network()
    other.load_state_dict(tmp_path / "weights.safetensors")
    assert_array_equal(other(x), model(x))


def test_a_state_that_does_not_fit_lists_every_fault_and_changes_nothing(model):
    before, state = copy.deepcopy(model), network().state_dict()
    del state["0.bias"]
    state |= {"extra": np.ones(1), "6.weight": np.ones((4, 2))}
    with pytest.raises(ModelError) as error:
        model.load_state_dict(state)
    for fault in ("missing 0.bias", "unexpected extra", "6.weight", "(4, 2), expected (2, 4)"):
        assert fault in str(error.value)
    assert_same_state(model, before)


def test_a_used_model_pickles_and_the_copy_is_its_own(model, x):
    model[0].freeze()
    model(x, training=True)
    y, clone = model(x), pickle.loads(pickle.dumps(model))
    assert_array_equal(clone(x), y)
    clone.backward(clone(x, training=True), lr=0.1)
    assert "0.weight" not in clone.gradients()
    assert_array_equal(model(x), y)


def test_frozen_layers_keep_their_weights_and_statistics(model, x):
    model.backward(model(x, training=True))
    before = copy.deepcopy(model)
    model[:2].freeze()
    model.backward(model(x, training=True), lr=0.1)
    assert_same_state(model[:2], before[:2])
    assert not np.array_equal(model[6].weight, before[6].weight)
    model.unfreeze().backward(model(x, training=True), lr=0.1)
    assert not np.array_equal(model[0].weight, before[0].weight)


def test_a_model_computes_at_its_own_precision(model, x):
    single = model(x.astype(np.float64))
    double = model.astype(np.float64)(x)
    assert (single.dtype, double.dtype) == (np.float32, np.float64)
    assert_close(single, double)
    with pytest.raises(DtypeError, match="float16"):
        model.astype(np.float16)


def test_manual_seed_repeats_weights_and_leaves_numpy_alone():
    def seeded(seed):
        cycnn.manual_seed(seed)
        return network()

    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    assert_same_state(seeded(3), seeded(3))
    assert not np.array_equal(seeded(3)[0].weight, seeded(4)[0].weight)
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


@pytest.mark.parametrize(
    ("shape", "kind", "error", "message"),
    [
        ((1, 5, 8, 8), "f4", ShapeError, r"layer 0, Conv2d.*expected 3 channels.*\(1, 5, 8, 8\)"),
        ((1, 8, 8, 3), "f4", ShapeError, r"channels-last.*transpose\(0, 3, 1, 2\)"),
        ((3, 8, 8), "f4", ShapeError, r"layer 0, Conv2d.*expected.*got \(3, 8, 8\).*batch axis"),
        ((1, 3, 2, 8), "f4", ShapeError, "layer 0, Conv2d.*3x3 window does not fit a 2x8"),
        ((1, 3, 0, 8), "f4", ShapeError, "layer 0, Conv2d.*0x8"),
        ((1, 3, 8, 8), "u1", DtypeError, "layer 0, Conv2d.*uint8"),
        ((1, 3, 8, 8), "c8", DtypeError, "complex64"),
        ((1, 3, 8, 8), "U1", DtypeError, "expected an array of numbers"),
    ],
)
def test_bad_input_is_explained(model, shape, kind, error, message):
    with pytest.raises(error, match=message):
        model(np.zeros(shape, kind))


def test_an_error_names_the_innermost_layer(model, x):
    model[3].second[0] = nn.Conv2d(5, 4, 1)
    with pytest.raises(
        ShapeError, match=r"^layer 3\.second\.0, Conv2d.*expected 5.*\(2, 4, 6, 7\)"
    ):
        model(x)
    with pytest.raises(ShapeError, match=r"layer 1, Linear\(5, 2\).*5.*216"):
        nn.Sequential(nn.Flatten(), nn.Linear(5, 2))(x)


@pytest.mark.parametrize(
    "settings",
    [{"stride": 0}, {"dilation": -1}, {"padding": -1}, {"padding": "full"}, {"groups": 3}],
    ids=str,
)
def test_a_bad_setting_is_refused_when_the_layer_is_made(settings):
    with pytest.raises(ShapeError, match=next(iter(settings))):
        nn.Conv2d(4, 4, 3, **settings)


def test_forward_cannot_branch_on_numbers(x):
    with pytest.raises(TypeError, match="traced"):
        Formula(lambda F, x: x if x.sum() > 0 else -x)(x)


def test_an_empty_batch_gives_an_empty_result(model, x):
    assert model(x[:0]).shape == (0, 2)
    assert ops.conv2d(x[:0], model[0].weight).shape == (0, 4, 6, 7)
    with pytest.raises(ShapeError, match="empty batch"):
        model(x[:0], training=True)


def test_a_returned_array_belongs_to_the_caller(model, x):
    results = [model(x), model(x, training=True), model.backward(np.ones((2, 2)))]
    results += [*model.gradients().values(), nn.Flatten()(x)]
    copies = copy.deepcopy(results)
    x += 1
    model.backward(model(x, training=True) + model(x))
    np.testing.assert_equal(results, copies)


def test_plans_for_many_sizes_are_bounded():
    layer = nn.ReLU()
    for size in range(1, 3 * PlanCache.LIMIT):
        assert layer(np.ones(size, np.float32)).sum() == size
    assert len(layer._caller.plans) <= PlanCache.LIMIT


def test_an_empty_input_need_not_give_an_empty_output(x):
    assert_array_equal(Formula(lambda F, *xs: F.concatenate(xs))(x[:0], x), x)
    assert_array_equal(Formula(lambda F, x: x.sum(0))(x[:0]), np.zeros_like(x[0]), strict=True)


def test_freezing_one_parameter_reaches_the_next_step(model, x):
    model.backward(model(x, training=True))
    model[0].weight.frozen = True
    model.backward(model(x, training=True))
    assert "0.weight" not in model.gradients()


@pytest.mark.parametrize("function", [np.sum, np.mean, np.max, np.abs, np.transpose])
def test_a_parameter_reads_like_an_array(model, function):
    assert_close(function(model[0].weight), function(model[0].weight.data))
