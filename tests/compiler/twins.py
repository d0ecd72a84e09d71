"""Running one scenario twice, with and without `compile`."""

import itertools
import os
import warnings

import numbagrad as ng
from numbagrad import nn
from numbagrad.compiler import CompileWarning
from tests.oracle import assert_same


def same_compiled(scenario, *, falls_back=None, recordings=None, scale=0.0):
    """`scenario(wrap)` gives the same whether `wrap` compiles or not. Returns the last function that it compiled.

    Unless it `falls_back`, with one warning that holds that text, something must have been replayed.
    """
    made = []

    def compiling(function):
        made.append(ng.compile(function, fullgraph=falls_back is None))
        return made[-1]

    ng.manual_seed(0)
    expected = scenario(lambda function: function)
    ng.manual_seed(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        got = scenario(compiling)
    assert_same(got, expected, scale=scale)
    compiled = made[-1].forward if isinstance(made[-1], nn.Module) else made[-1]
    messages = [str(warning.message) for warning in caught if warning.category is CompileWarning]
    if falls_back is None:
        assert not messages
        replays = itertools.chain(*compiled.general.values(), *compiled.replays.values())
        assert compiled._built or any(replay.program for replay in replays), "nothing was replayed"
    else:
        assert len(messages) == 1 and falls_back in messages[0] and os.path.dirname(__file__) in messages[0], messages
    assert recordings is None or compiled.recordings == recordings
    return compiled


def network(*middle):
    return nn.Sequential(nn.Linear(6, 8), *middle, nn.Tanh(), nn.Linear(8, 3))


def batch(rows=10):
    return ng.randn(rows, 6), ng.randint(3, (rows,))


def training_step(model, optimizer):
    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    return step


def state_of(model):
    return [*model.state_dict().values(), *[p.grad for p in model.parameters() if p.grad is not None]]
