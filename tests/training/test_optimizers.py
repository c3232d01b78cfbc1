import numpy as np
import pytest

from cycnn import Trainer, nn, optim

CASES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.7, 0.9), "eps": 0.01, "weight_decay": 0.1}),
    ("AdamW", {"weight_decay": 0.2}),
]


def plain_update(name, w, g, state, step, lr, weight_decay=0, **settings):
    if name == "AdamW":
        w = w * (1 - lr * weight_decay)
    else:
        g = g + weight_decay * w
    if name == "SGD":
        momentum = settings.get("momentum", 0)
        state[0] = momentum * state[0] + g
        return w - lr * (g + momentum * state[0] if settings.get("nesterov") else state[0])
    a, b = settings.get("betas", (0.9, 0.999))
    state[:] = a * state[0] + (1 - a) * g, b * state[1] + (1 - b) * g * g
    mean, square = state[0] / (1 - a**step), state[1] / (1 - b**step)
    return w - lr * mean / (np.sqrt(square) + settings.get("eps", 1e-8))


@pytest.mark.parametrize(("name", "settings"), CASES)
@pytest.mark.parametrize("clip", [None, 0.3, 100])
def test_updates_follow_the_formulas(rng, name, settings, clip):
    x, t = rng.normal(size=(5, 4)), rng.normal(size=(5, 3))
    model = nn.Linear(4, 3, bias=False).astype(np.float64)
    schedule = optim.StepSchedule(2, gamma=0.5)
    optimizer = getattr(optim, name)(0.1, max_grad_norm=clip, schedule=schedule, **settings)
    trainer, w, state = Trainer(model, optimizer, "mse"), model.weight.copy(), [0, 0]
    for step in range(5):
        trainer.step(x, t)
        g = 2 * (x @ w.T - t).T @ x / t.size
        g *= min(1, (clip or np.inf) / (np.linalg.norm(g) + 1e-6))
        w = plain_update(name, w, g, state, step + 1, 0.1 * 0.5 ** (step // 2), **settings)
    np.testing.assert_allclose(model.weight, w, atol=1e-12)


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_training_follows_pytorch(rng, name, settings):
    torch = pytest.importorskip("torch")
    ours, theirs = (
        n.Sequential(n.Conv2d(2, 4, 3, bias=False), n.BatchNorm2d(4), n.ReLU(), n.Conv2d(4, 3, 1))
        for n in (nn, torch.nn)
    )
    ours.astype(np.float64).load_state_dict(theirs.double().state_dict())
    trainer = Trainer(ours, getattr(optim, name)(0.05, max_grad_norm=0.2, **settings))
    optimizer = getattr(torch.optim, name)(theirs.parameters(), 0.05, **settings)
    for _ in range(4):
        x, labels = rng.normal(size=(3, 2, 6, 6)), rng.integers(3, size=(3, 4, 4))
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(theirs(torch.tensor(x)), torch.tensor(labels))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.2)
        optimizer.step()
        assert trainer.step(x, labels) == pytest.approx(loss.item())
    for key, array in ours.state_dict().items():
        np.testing.assert_allclose(array, theirs.state_dict()[key], atol=1e-8)


@pytest.mark.parametrize(
    ("schedule", "name", "settings"),
    [
        (optim.CosineSchedule(20, final=0.1), "CosineAnnealingLR", {"T_max": 20, "eta_min": 0.1}),
        (optim.StepSchedule(6, gamma=0.3), "StepLR", {"step_size": 6, "gamma": 0.3}),
        (optim.OneCycleSchedule(20), "OneCycleLR", {"max_lr": 1, "total_steps": 20}),
    ],
)
def test_schedules_are_pytorchs(schedule, name, settings):
    torch = pytest.importorskip("torch")
    optimizer = torch.optim.SGD([torch.zeros(1)], 1)
    theirs = getattr(torch.optim.lr_scheduler, name)(optimizer, **settings)
    for step in range(20):
        assert schedule.at(step, None) == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (optim.CosineSchedule(), [1, 0.75, 0.25]),
        (optim.StepSchedule(), [1, 0.1, 0.01]),
        (optim.OneCycleSchedule(warmup=0.5), [0.04, 1, 0.25]),
    ],
)
def test_a_schedule_spans_each_fit(schedule, rates):
    trainer = Trainer(nn.Linear(2, 2), optim.SGD(1, schedule=schedule))
    x, labels = np.eye(2), [0, 1]
    for _ in range(2):
        assert trainer.fit(x, labels, epochs=3, batch_size=1).lr == pytest.approx(rates, abs=1e-5)
    with pytest.raises(ValueError, match="needs steps="):
        trainer.step(x, labels)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (optim.SGD, "lr", -1),
        (optim.SGD, "lr", np.nan),
        (optim.SGD, "lr", []),
        (optim.SGD, "momentum", 1),
        (optim.SGD, "nesterov", True),
        (optim.SGD, "schedule", "cosine"),
        (optim.Adam, "betas", (0.9, 1)),
        (optim.Adam, "betas", 0.9),
        (optim.Adam, "eps", 0),
        (optim.AdamW, "weight_decay", -0.1),
        (optim.AdamW, "max_grad_norm", 0),
        (optim.CosineSchedule, "steps", 0),
        (optim.StepSchedule, "gamma", 2),
        (optim.OneCycleSchedule, "warmup", 1),
    ],
)
def test_bad_settings_are_named(kind, name, value):
    with pytest.raises(ValueError, match=name):
        kind(**{name: value})


def test_an_assigned_rate_applies_and_is_checked():
    model = nn.Linear(2, 2)
    trainer = Trainer(model, optim.SGD(0.1))
    trainer.step(np.eye(2), [0, 1])
    before, trainer.optimizer.lr = model.weight.copy(), 0
    trainer.step(np.eye(2), [0, 1])
    trainer.optimizer.lr = np.inf
    with pytest.raises(ValueError, match="lr"):
        trainer.step(np.eye(2), [0, 1])
    np.testing.assert_array_equal(model.weight, before)


def test_adam_counts_steps_from_when_a_layer_is_unfrozen(rng, tmp_path):
    x, targets = rng.standard_normal((2, 9, 4))

    def trainer():
        model = nn.Sequential(nn.Linear(4, 4).freeze(), nn.Tanh(), nn.Linear(4, 4))
        return Trainer(model, optim.Adam(0.01), "mse")

    first, resumed = trainer(), trainer()
    first.fit(x, targets, epochs=200)
    before = first.model.unfreeze()[0].weight.copy()
    first.step(x, targets)
    # Adam's first update moves each weight by the learning rate.
    np.testing.assert_allclose(abs(first.model[0].weight - before), 0.01, rtol=1e-2)

    first.save_checkpoint(tmp_path / "run")
    resumed.model.unfreeze()
    resumed.step(x, targets)
    resumed.load_checkpoint(tmp_path / "run")
    for each in (first, resumed):
        each.step(x, targets)
    np.testing.assert_equal(resumed.model.state_dict(), first.model.state_dict())


@pytest.mark.parametrize("through", ["one trainer", "another trainer", "a checkpoint"])
def test_adam_does_not_count_the_steps_that_a_layer_sits_out(rng, tmp_path, through):
    torch = pytest.importorskip("torch")
    x, targets = rng.standard_normal((2, 9, 4))
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)).astype(np.float64)
    twin = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 4))
    twin.double().load_state_dict({k: torch.tensor(w) for k, w in model.state_dict().items()})
    trainer = Trainer(model, optim.Adam(0.01), "mse")
    theirs = torch.optim.Adam(twin.parameters(), 0.01)
    for frozen in [False] * 2 + [True] * 9 + [False] * 2 + [True, False]:
        model[0].freeze(frozen)
        if through == "a checkpoint":
            trainer.save_checkpoint(tmp_path / "run")
            trainer = Trainer(model, optim.Adam(0.01), "mse")
            trainer.load_checkpoint(tmp_path / "run")
        aside = frozen and through == "another trainer"
        (Trainer(model, trainer.optimizer, "mse") if aside else trainer).step(x, targets)
        twin[0].requires_grad_(not frozen)
        theirs.zero_grad()
        torch.nn.functional.mse_loss(twin(torch.tensor(x)), torch.tensor(targets)).backward()
        theirs.step()
    for name, weight in model.state_dict().items():
        np.testing.assert_allclose(weight, twin.state_dict()[name].numpy(), atol=1e-9)
