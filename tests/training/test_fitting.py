import pickle
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal

import cycnn
from cycnn import Trainer, nn, optim
from cycnn.errors import CycnnError, ModelError, NotFiniteError
from cycnn.files import read_tensors, write_tensors
from cycnn.training import CrossEntropyLoss

X = np.random.default_rng(0).normal(size=(41, 1, 6, 6)).astype(np.float32)
Y = (X.mean((1, 2, 3)) > 0).astype(np.int64)


def new_trainer(seed=0, width=4):
    cycnn.manual_seed(seed)
    layers = nn.Conv2d(1, width, 3), nn.BatchNorm2d(width), nn.ReLU(), nn.Dropout(0.2), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(16 * width, 2))
    return Trainer(model, optim.AdamW(0.02, schedule=optim.OneCycleSchedule()))


def test_fit_learns_and_records():
    history = new_trainer().fit(X, Y, epochs=15, batch_size=8, validation=(X, Y))
    assert history.epochs == len(history.val_loss) == len(history.lr) == 15
    assert history.loss[-1] < history.loss[0] / 3
    assert history.val_accuracy[-1] > 0.95


def test_fit_is_the_same_on_any_number_of_threads_and_leaves_numpy_alone():
    weights, before = [], np.random.get_state()  # noqa: NPY002
    for threads in (1, 2, 3):
        cycnn.set_num_threads(threads)
        (trainer := new_trainer()).fit(X, Y, epochs=2)
        weights.append(trainer.model.state_dict())
    assert_equal(weights[1:], weights[:2])
    assert_equal(np.random.get_state(), before)  # noqa: NPY002


def test_an_iterable_trains_like_the_arrays_it_comes_from():
    (first := new_trainer()).fit(X[:40], Y[:40], epochs=2, batch_size=10, shuffle=False)
    batches = [(X[i : i + 10], Y[i : i + 10]) for i in range(0, 40, 10)]
    (second := new_trainer()).fit(batches, epochs=2)
    assert_equal(first.model.state_dict(), second.model.state_dict())
    assert second.evaluate(iter(batches)) == second.evaluate(X[:40], Y[:40], batch_size=10)


@pytest.mark.parametrize(("batch_size", "sizes"), [(8, [8] * 4 + [9]), (30, [30, 11]), (99, [41])])
def test_each_epoch_deals_every_sample_once_and_none_alone(batch_size, sizes):
    seen = []

    class Watching(Trainer):
        def step(self, x, targets):
            seen.append(targets)
            return super().step(x, targets)

    numbers = np.arange(41.0)
    Watching(nn.Linear(1, 1), loss="mse").fit(
        X[:, 0, 0, :1], numbers, epochs=2, batch_size=batch_size
    )
    assert list(map(len, seen)) == sizes * 2
    first, second = np.concatenate(seen).reshape(2, -1)
    assert sorted(first) == sorted(second) == list(numbers)
    assert list(first) != list(second)


@pytest.mark.parametrize("batch_size", [1, 7, 64])
@pytest.mark.parametrize("weight", [(1, 3), (0, 1)])
def test_evaluate_does_not_depend_on_the_batches(batch_size, weight):
    trainer = new_trainer()
    trainer.loss, before = CrossEntropyLoss(weight), trainer.model.state_dict()
    z = trainer.model(X).astype(np.float64)
    costs = np.log(np.exp(z).sum(1)) - z[range(len(z)), Y]
    expected = np.average(costs, weights=np.take(weight, Y)), np.mean(z.argmax(1) == Y)
    assert trainer.evaluate(X, Y, batch_size=batch_size) == pytest.approx(expected, rel=1e-5)
    assert_equal(trainer.model.state_dict(), before)


def test_accuracy_of_other_losses():
    model, x = nn.Sequential(nn.Sigmoid()), np.float32([[-1], [1], [2], [3]])
    assert Trainer(model, loss="binary_cross_entropy").evaluate(x, [0, 1, 1, 0]).accuracy == 0.75
    assert Trainer(model, loss="l1").evaluate(x, [0, 1, 1, 0]).accuracy is None


def test_early_stopping_keeps_the_best_weights():
    trainer = new_trainer()
    history = trainer.fit(X, Y, epochs=30, validation=(X, 1 - Y), patience=2)
    assert history.epochs == history.best_epoch + 2 < 30
    assert trainer.evaluate(X, 1 - Y).loss == min(history.val_loss)


def test_frozen_layers_stay():
    trainer = new_trainer()
    before = trainer.model[:2].freeze().state_dict()
    head = trainer.model[-1].weight.copy()
    trainer.fit(X, Y)
    assert_equal(trainer.model[:2].state_dict(), before)
    assert (head != trainer.model[-1].weight.data).any()


@pytest.mark.parametrize("validation", [(X, Y), (X, 1 - Y)])
def test_a_run_stopped_by_ctrl_c_resumes_bit_for_bit(tmp_path, validation):
    options = {"epochs": 5, "batch_size": 8, "validation": validation, "patience": 3}
    expected = (whole := new_trainer()).fit(X, Y, **options)

    options |= {"checkpoint": tmp_path / "run.safetensors", "resume": True}
    stopped = new_trainer()
    step = stopped.step

    def interrupted(x, targets):
        if stopped.optimizer.steps == 12:
            signal.default_int_handler(signal.SIGINT, None)
        return step(x, targets)

    stopped.step = interrupted
    with pytest.raises(KeyboardInterrupt):
        stopped.fit(X, Y, **options)
    assert stopped.history.loss == expected.loss[:2]
    del stopped.step
    for trainer in (new_trainer(seed=9), stopped):
        saved = options["checkpoint"].read_bytes()
        assert trainer.fit(X, Y, **options) == expected
        assert_equal(trainer.model.state_dict(), whole.model.state_dict())
        options["checkpoint"].write_bytes(saved)


def test_a_loss_that_is_not_finite_changes_nothing(tmp_path):
    path, batches, kept = tmp_path / "run.safetensors", [(X, Y)], {}

    def poison(history):
        kept.update(file=path.read_bytes(), weights=trainer.model.state_dict())
        if history.epochs == 2:
            batches[0] = X * np.nan, Y

    trainer = new_trainer()
    with pytest.raises(NotFiniteError, match="step 3: the loss is nan"):
        trainer.fit(batches, epochs=4, checkpoint=path, on_epoch=poison)
    assert path.read_bytes() == kept["file"]
    assert_equal(trainer.model.state_dict(), kept["weights"])
    assert trainer.optimizer.steps == 2
    assert all(np.isfinite(a).all() for both in trainer.optimizer.state.values() for a in both)


def test_a_gradient_that_is_not_finite_stops_too():
    trainer = Trainer(nn.Linear(1, 1, bias=False), loss=lambda y, t: y**0.5)
    with pytest.raises(NotFiniteError, match="step 1: a gradient"):
        trainer.step([[0.0]], [0])


VERSION_1 = Path(__file__).with_name("version_1.safetensors")


def test_a_checkpoint_of_version_1_opens():
    """The file is of ``new_trainer().fit(X, Y, epochs=3, validation=(X, Y), patience=3)``."""
    trainer = new_trainer(seed=5)
    trainer.load_checkpoint(VERSION_1)
    assert (trainer.optimizer.steps, trainer.history.epochs) == (6, 3)
    assert trainer.evaluate(X, Y).loss == pytest.approx(trainer.history.val_loss[-1], rel=1e-4)
    mean, square = trainer.optimizer.state[trainer.model[0].weight]
    assert mean.data.min() < 0 < square.data.min()


@pytest.mark.parametrize(
    ("arrays", "metadata", "message"),
    [
        ({}, {"cycnn.checkpoint": "2"}, "format version 2"),
        ({}, {"cycnn.checkpoint": ""}, "not a cycnn checkpoint"),
        ({}, {"optimizer": "SGD"}, "'SGD', not 'AdamW'"),
        ({}, {"steps": "-1"}, "step count"),
        ({}, {"random": "{}"}, "random state"),
        ({"history/lr": np.zeros((3, 1))}, {}, "history"),
        ({"optimizer/1/0.bias": np.zeros(9)}, {}, "1/0.bias"),
        ({"best/0.bias": np.zeros(9)}, {}, "best weights"),
        ({"other": np.zeros(1)}, {}, "'other'"),
    ],
)
def test_a_bad_checkpoint_is_named_and_changes_nothing(tmp_path, arrays, metadata, message):
    good = read_tensors(VERSION_1)
    write_tensors(tmp_path / "bad", good[0] | arrays, good[1] | metadata)
    trainer = new_trainer()
    with pytest.raises(ModelError, match=f"bad: .*{message}"):
        trainer.load_checkpoint(tmp_path / "bad")
    assert_equal(trainer.model.state_dict(), new_trainer().model.state_dict())
    assert trainer.optimizer.steps == 0


def test_a_checkpoint_of_another_model_is_refused():
    with pytest.raises(ModelError, match=r"version_1.safetensors: .*0\.weight"):
        new_trainer(width=5).load_checkpoint(VERSION_1)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X, Y[:-1]), {}, "41 samples but 40 targets"),
        ((X[:0], Y[:0]), {}, "no samples"),
        ((X, np.append(Y[1:], 2)), {"shuffle": False}, "label 2"),
        ((X, Y), {"validation": (X, Y - 1)}, "label -1"),
        ((X,), {}, "got only this ndarray"),
        (([X, Y],), {}, "a batch is a pair"),
        (([],), {}, "no batches|needs steps"),
        ((iter([(X, Y)]),), {"epochs": 2}, "lasts one epoch"),
        ((X, Y), {"epochs": 0}, "epochs"),
        ((X, Y), {"batch_size": 2.5}, "batch_size"),
        ((X, Y), {"patience": 2}, "needs validation"),
        ((X, Y), {"resume": True}, "needs a checkpoint"),
        ((X, Y), {"checkpoint": "no/such/place"}, "no/such/place"),
    ],
)
def test_bad_input_is_refused_before_any_step(arguments, options, message):
    trainer = new_trainer()
    with pytest.raises((CycnnError, OSError), match=message):
        trainer.fit(*arguments, **options)
    assert trainer.optimizer.steps == 0


def test_progress_goes_to_standard_error_when_asked(capsys):
    new_trainer().fit(X, Y)
    assert capsys.readouterr() == ("", "")
    new_trainer().fit(X, Y, validation=(X, Y), progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert "epoch 1/1" in err
    assert "accuracy" in err


def test_history_plots(tmp_path):
    pytest.importorskip("matplotlib").use("agg")
    history = new_trainer().fit(X, Y, epochs=3, validation=(X, Y))
    losses, accuracy = history.plot(tmp_path / "history.png").axes
    curves = [list(line.get_ydata()) for line in (*losses.lines, *accuracy.lines)]
    assert curves == [history.loss, history.val_loss, history.val_accuracy]
    assert (tmp_path / "history.png").read_bytes().startswith(b"\x89PNG")


def test_a_pickled_trainer_goes_on_alike():
    trainer = Trainer(nn.Sequential(nn.Flatten(), nn.Linear(36, 2)))
    trainer.step(X, Y)
    twin = pickle.loads(pickle.dumps(trainer))
    assert [twin.step(X, Y) for _ in range(3)] == [trainer.step(X, Y) for _ in range(3)]


def test_weight_decay_leaves_weights_that_the_loss_does_not_use(rng):
    whole = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 2))
    before = whole.state_dict()
    trainer = cycnn.Trainer(cycnn.Cut(whole, "0"), optim.AdamW(0.1, weight_decay=0.5))
    trainer.step(rng.random((5, 4), np.float32), np.arange(5) % 3)
    after = whole.state_dict()
    assert np.array_equal(after["1.weight"], before["1.weight"])
    assert not np.array_equal(after["0.weight"], before["0.weight"])
