"""A long loop of small ops is built once for each block that repeats."""

import pytest

import numbagrad as ng
from numbagrad import optim
from numbagrad.compiler import build, routines
from tests.compiler.twins import same_compiled


def reservoir(rain, p, t, state):
    level = state + rain[t] * p[0]
    return level - ng.where(level > 1, p[1] * level, 0.01 * t / (t + 1))


def oscillator(rain, p, t, state):
    velocity = ng.stack([state[1], -p[0] * state[0].sin() - p[1] * state[1] + rain[t]])
    return state + 0.05 * velocity + 0.01 * ng.randn(2, dtype=ng.float64)


def overwriting(rain, p, t, state):
    made = ng.empty(2, dtype=ng.float64)
    made[0], made[1] = state[1] * p[0], state[0].cos() + rain[t % 7]
    return (made @ ng.outer(p, p)).tanh_()


def sometimes_raising(rain, p, t, state):
    return reservoir(rain, p, t, state + (rain[ng.tensor([t])].sum() if t % 97 == 0 else 0))


@pytest.mark.parametrize("advance", [reservoir, oscillator, overwriting, sometimes_raising])
@pytest.mark.parametrize("inside", [True, False], ids=["whole step", "forward only"])
def test_a_long_loop(advance, inside, monkeypatch):
    monkeypatch.setattr(build, "LONG", 1000)

    def scenario(wrap):
        p = ng.tensor([0.5, 0.3], dtype=ng.float64, requires_grad=True)
        optimizer = optim.SGD([p], 0.01)

        def simulate(rain):
            states = [ng.zeros(2, dtype=ng.float64)]
            for t in range(400):
                states.append(advance(rain, p, t, states[-1]))
            return ng.stack(states[::9]).square().mean(), states[200].detach()

        def step(rain):
            optimizer.zero_grad()
            loss, middle = forward(rain)
            loss.backward()
            optimizer.step()
            return loss, middle

        forward = simulate if inside else wrap(simulate)
        call = wrap(step) if inside else step
        return [call(ng.rand(400, dtype=ng.float64)) for _ in range(4)], p

    called = [
        step for program in same_compiled(scenario).programs for step in program.steps if type(step) is routines.Routine
    ]
    assert len({id(step.body) for step in called}) < len(called)
