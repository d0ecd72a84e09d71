"""What a checkpointed function does when it runs again."""

import importlib
import warnings

import pytest

from tests.autograd.test_function import define, leaf
from tests.oracle import agree, both_raise, normal


def checkpoint_of(t):
    return importlib.import_module(f"{t.__name__}.utils.checkpoint").checkpoint


def written_through_a_view(t, x):
    x[:2].sigmoid_()
    return x


ENDINGS = {
    "saves its input": lambda t, x: x.sin(),
    "saves nothing": lambda t, x: x + 1,
    "scales": lambda t, x: (2 * x).t(),
    "in place": lambda t, x: x.relu_(),
    "through a view": written_through_a_view,
    "unused": lambda t, x: (x.exp(), x)[1],
    "several results": lambda t, x: x.max(0).values,
    "dropout": lambda t, x: t.nn.functional.dropout(x),
    "a Function": lambda t, x: define(
        t, forward=lambda c, x: (c.save_for_backward(x), x * 1)[1], backward=lambda c, g: g
    )(x),
    "nested": lambda t, x: checkpoint_of(t)(t.sin, x, use_reentrant=False),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    "options", [{"use_reentrant": False}, {"use_reentrant": False, "early_stop": False}, {"use_reentrant": True}]
)
def test_side_effects_repeat_as_far_as_in_pytorch(ending, options):
    def program(t):
        t.manual_seed(0)
        x, norm, average, modes = leaf(t, 4, 3), t.nn.BatchNorm1d(3).double(), t.zeros(()).double(), []

        def block(x):
            hidden = norm(x) + 1
            modes.append(t.is_grad_enabled())
            result = ENDINGS[ending](t, hidden)
            average.lerp_(result.detach().mean(), 0.1)
            return result

        checkpoint_of(t)(block, x, **options).square().sum().backward()
        return x.grad, norm.weight.grad, norm.running_mean, average, modes, t.rand(1)

    agree(program)


def test_it_is_reentrant_by_default():
    def program(t):
        w, x = leaf(t, 3), normal(t, 3, dtype="float64", seed=1)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            y = checkpoint_of(t)(lambda x: x * w, x)
        return y, y.requires_grad, len(caught)

    agree(program)


def test_a_reentrant_one_takes_other_values_and_shares_weights():
    def program(t):
        w, x, calls = leaf(t, 3), leaf(t, 3, seed=1), []
        w.register_hook(lambda grad: calls.append(grad.clone()))

        def block(x, power, mask):
            return (x * w).pow(power) * mask, x.argmax(), None

        for _ in range(2):
            x, place, _ = checkpoint_of(t)(block, x, 2, t.tensor([1, 0, 1]), use_reentrant=True)
        x.sum().backward()
        return w.grad, place, calls

    agree(program)


@pytest.mark.parametrize(
    "use",
    [
        lambda t, run, x: t.autograd.grad(run(t.sin, x, use_reentrant=True).sum(), x),
        lambda t, run, x: run(t.sin, x, use_reentrant=True).sum().backward(inputs=[x]),
        lambda t, run, x: run(t.sum, x, dim=0, use_reentrant=True),
        lambda t, run, x: run(t.sum, x, debug=True, use_reentrant=True),
        lambda t, run, x: run(t.Tensor.detach, x, use_reentrant=True).sum().backward(),
    ],
)
def test_what_a_reentrant_one_refuses(use):
    both_raise(lambda t: use(t, checkpoint_of(t), leaf(t, 3)))
