"""Optimizers follow PyTorch's trajectories, and keep its state."""

import copy
import inspect
import pickle

import numpy as np
import pytest
import torch

import numbagrad
from tests.oracle import agree, assert_same, both_raise, normal

SETTINGS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1, "maximize": True}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
    ("ASGD", {"t0": 3, "lambd": 0.1, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.0, 0.5), "amsgrad": True, "weight_decay": 0.1, "maximize": True}),
    ("AdamW", {"lr": 0.1, "eps": 0.01}),
    ("RAdam", {"lr": 0.1, "weight_decay": 0.1, "decoupled_weight_decay": True, "eps": 0.01}),
    ("NAdam", {"lr": 0.1, "weight_decay": 0.1, "eps": 0.01}),
    ("Adamax", {"lr": 0.1, "weight_decay": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
    ("Adadelta", {"weight_decay": 0.1}),
    ("Rprop", {}),
]


def parameters(library, dtype="float32"):
    return [normal(library, *shape, dtype=dtype, requires_grad=True) for shape in [(5, 7), (33,), (), (0, 2)]]


def train(library, optimizer, steps, dtype="float32"):
    """The second parameter misses every third step, so its count falls behind."""
    for step in steps:
        for i, p in enumerate(p for group in optimizer.param_groups for p in group["params"]):
            p.grad = None if i == 1 and step % 3 == 0 else normal(library, *p.shape, dtype=dtype, seed=step + 1)
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.95
    return optimizer


def results(optimizer):
    return [group["params"] for group in optimizer.param_groups], optimizer.state_dict()["state"]


@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_trajectory_and_state(name, settings):
    def run(library):
        first, *others = parameters(library)
        groups = [{"params": others}, {"params": first, "lr": 0.03}]
        return train(library, getattr(library.optim, name)(groups, **settings), range(12))

    ours, theirs = run(numbagrad), run(torch)
    assert_same(results(ours), results(theirs), 2e-6)
    layouts = [{key: list(kept) for key, kept in side.state_dict()["state"].items()} for side in (ours, theirs)]
    assert layouts[0] == layouts[1]
    assert ours.state_dict()["param_groups"] == theirs.state_dict()["param_groups"]
    assert repr(ours) == repr(theirs)


@pytest.mark.parametrize("name", sorted({name for name, _ in SETTINGS}))
def test_signature(name):
    ours, theirs = (inspect.signature(getattr(side.optim, name)).parameters.values() for side in (numbagrad, torch))
    assert [(p.name, p.default, p.kind) for p in ours] == [(p.name, p.default, p.kind) for p in theirs]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float16", 4e-3)])
def test_other_dtypes(dtype, tolerance):
    def run(library):
        return results(train(library, library.optim.AdamW(parameters(library, dtype), 0.01, eps=1e-3), range(6), dtype))

    agree(run, tolerance)


def test_strided_parameter_and_tensor_learning_rate():
    def run(library):
        p = normal(library, 6, 4).t().requires_grad_()
        return results(train(library, library.optim.Adam([p], lr=library.tensor(0.1)), range(3)))

    agree(run)


def test_resuming_continues_the_trajectory():
    whole = train(numbagrad, numbagrad.optim.Adam(parameters(numbagrad), 0.1), range(8))
    half = train(numbagrad, numbagrad.optim.Adam(parameters(numbagrad), 0.1), range(4))
    resumed = numbagrad.optim.Adam(copy.deepcopy(half.param_groups[0]["params"]))
    resumed.load_state_dict(copy.deepcopy(half.state_dict()))
    for optimizer in (resumed, pickle.loads(pickle.dumps(half))):
        assert_same(results(train(numbagrad, optimizer, range(4, 8))), results(whole), 1e-12)


def test_decaying_state_skips_the_denormals():
    p = numbagrad.ones(20, requires_grad=True)
    optimizer = numbagrad.optim.Adam([p], betas=(0.6, 0.6))
    for step in range(250):
        p.grad = numbagrad.full((20,), float(step == 0))
        optimizer.step()
        for kept in optimizer.state[p].values():
            assert np.all((kept.numpy() == 0) | (kept.numpy() >= np.finfo("float32").tiny))
    assert not optimizer.state[p]["exp_avg"].numpy().any()


def test_closure_hooks_and_zero_grad():
    def run(library):
        p, seen = normal(library, 3, requires_grad=True), []
        optimizer = library.optim.SGD([("p", p)], 0.1)
        optimizer.register_step_pre_hook(lambda *_: seen.append(p.detach().clone()))
        handle = optimizer.register_step_post_hook(lambda *_: seen.append(p.detach().clone()))

        def closure():
            optimizer.zero_grad(set_to_none=False)
            loss = (p * p).sum()
            loss.backward()
            return loss

        with library.no_grad():
            seen.append(optimizer.step(closure))
        handle.remove()
        seen.append(optimizer.step(closure))
        optimizer.zero_grad()
        assert p.grad is None and optimizer.param_groups[0]["param_names"] == ["p"]
        return seen

    agree(run)


def _step_before_backward(library):
    p = normal(library, 3, requires_grad=True)
    p.grad, loss = normal(library, 3), (p * p).sum()
    library.optim.SGD([p]).step()
    loss.backward()


def _state_of_another_shape(library):
    optimizer = library.optim.Adam([normal(library, 4, requires_grad=True)])
    other = train(library, library.optim.Adam([normal(library, 3, requires_grad=True)]), [1])
    optimizer.load_state_dict(other.state_dict())
    train(library, optimizer, [1])


@pytest.mark.parametrize(
    "program",
    [
        lambda t: t.optim.SGD([]),
        lambda t: t.optim.SGD(parameters(t)[0]),
        lambda t: t.optim.SGD([1.0]),
        lambda t: t.optim.SGD([{"params": set(parameters(t))}]),
        lambda t: t.optim.SGD([parameters(t)[0] * 2]),
        lambda t: t.optim.SGD([{"params": (p := parameters(t))}, {"params": p}]),
        lambda t: t.optim.SGD(parameters(t), lr=-1),
        lambda t: t.optim.SGD(parameters(t), nesterov=True),
        lambda t: t.optim.Adam(parameters(t), betas=(0.9, 1.0)),
        lambda t: t.optim.Adam(parameters(t)).load_state_dict(t.optim.Adam(parameters(t)[:1]).state_dict()),
        _step_before_backward,
        _state_of_another_shape,
    ],
)
def test_errors(program):
    both_raise(program)


@pytest.mark.parametrize(
    "settings",
    [
        {"lr": 0.05, "max_iter": 6},
        {"line_search_fn": "strong_wolfe", "max_iter": 8},
        {"line_search_fn": "strong_wolfe", "lr": 30, "history_size": 3, "max_iter": 8},
        {"line_search_fn": "strong_wolfe", "lr": 1e-3, "max_iter": 5, "max_eval": 7},
    ],
)
@pytest.mark.parametrize("seed", range(4))
def test_lbfgs_visits_the_same_points(settings, seed):
    def run(library):
        x, y = (normal(library, 3, dtype="float64", requires_grad=True, seed=seed + i) for i in (0, 10))
        optimizer, losses = library.optim.LBFGS([x, y], **settings), []

        def closure():
            optimizer.zero_grad()
            losses.append((10 * (y - x * x) ** 2 + (1 - x) ** 2).sum())
            losses[-1].backward()
            return losses[-1]

        return [optimizer.step(closure) for _ in range(3)], losses, x, y, optimizer.state[x]["n_iter"]

    agree(run, 1e-7)


@pytest.mark.parametrize(
    ("name", "settings", "tolerance"),
    [
        pytest.param("Adafactor", {"weight_decay": 0.1, "maximize": True, "lr": 0.6}, None, marks=pytest.mark.slow),
        ("Muon", {"lr": 0.02}, 1e-3),  # both iterate in bfloat16
        ("Muon", {"lr": 0.02, "nesterov": False, "adjust_lr_fn": "match_rms_adamw"}, 1e-3),
    ],
)
def test_optimizers_of_whole_parameters(name, settings, tolerance):
    def run(library):
        shapes = [(5, 7), (9, 4)] + [(3,), (2, 3, 4)] * (name != "Muon")
        weights = [normal(library, *shape, requires_grad=True) for shape in shapes]
        return results(train(library, getattr(library.optim, name)(weights, **settings), range(5)))

    agree(run, tolerance)


@pytest.mark.parametrize("name", ["SparseAdam", "SGD"])
def test_sparse_embeddings_train_alike(name):
    def run(library):
        library.manual_seed(0)
        table = library.nn.Embedding(9, 3, sparse=True)
        optimizer = getattr(library.optim, name)(table.parameters(), lr=0.1)
        for _ in range(6):
            optimizer.zero_grad()
            table(library.randint(9, (4,))).sin().sum().backward()
            optimizer.step()
        return table.weight

    agree(run)


@pytest.mark.parametrize(("epochs", "strategy"), [(3, "cos"), (4, "linear"), (0, "cos")])
@pytest.mark.filterwarnings("ignore:Detected call")
def test_swalr(epochs, strategy):
    def run(library):
        schedule = library.optim.swa_utils.SWALR(library.optim.SGD(parameters(library), 0.5), 0.1, epochs, strategy)
        return [(schedule.get_last_lr(), schedule.step())[0] for _ in range(6)]

    agree(run)
