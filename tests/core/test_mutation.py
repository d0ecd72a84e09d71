"""Random programs of views and in-place writes, in both modes of differentiation, against PyTorch."""

import random

import pytest
import torch

import numbagrad
from numbagrad.core import observer
from tests.oracle import assert_same, gradients, normal

VIEWS = [
    lambda x: x.transpose(0, -1),
    lambda x: x[1:] if x.ndim else x,
    lambda x: x[..., ::2] if x.ndim else x,
    lambda x: x[-1] if x.ndim and len(x) else x,
    lambda x: x.unsqueeze(0),
    lambda x: x.reshape(-1),
    lambda x: x.diagonal() if x.ndim > 1 else x,
    lambda x: x.narrow(-1, 0, 1) if x.ndim and x.numel() else x,
]
FRESH = [
    lambda x, y: x + 1,
    lambda x, y: x.clone().sin() * y,
    lambda x, y: x.clone(),
    lambda x, y: x.detach() * 2,
    lambda x, y: (x[[0, 0]] + x[[-1, 0]]).contiguous() if x.ndim and len(x) else x * y,
]
WRITES = [
    lambda x, y: x.add_(y),
    lambda x, y: x.mul_(y),
    lambda x, y: x.copy_(y),
    lambda x, y: x.sin_(),
    lambda x, y: x.zero_(),
    lambda x, y: x.mul_(0.5),
    lambda x, y: x.masked_fill_(x > 0.5, 2),
    lambda x, y: x.addcmul_(y, y),
]


def program(library, seed, x):
    rng, pool = random.Random(seed), [x * 2, library.ones(3, 4, dtype=x.dtype).t()]
    for _ in range(12):
        first, other, kind = rng.choice(pool), rng.choice([x, *pool]).sum().cos(), rng.random()
        if kind < 0.4:
            pool.append(rng.choice(VIEWS)(first))
        elif kind < 0.55:
            pool.append(rng.choice(FRESH)(first, other))
        else:
            _ = first.grad_fn  # or PyTorch takes a view for a leaf, if it is older than its base's history
            rng.choice(WRITES)(first, other)
    return sum((part * part).sum() for part in pool) * x.sum()


@pytest.mark.parametrize("seed", range(50))
def test_views_and_writes(seed):
    def reverse(library):
        x = normal(library, 3, 4, dtype="float64", requires_grad=True)
        y = program(library, seed, x)
        (grad,) = library.autograd.grad(y, x, create_graph=True)
        return y, grad, gradients(library, grad, [x])[0]

    y, grad, curvature = reverse(torch)
    assert_same(reverse(numbagrad), (y, grad, curvature))
    x = normal(numbagrad, 3, 4, dtype="float64", requires_grad=True)
    assert_same(numbagrad.autograd.grad(program(numbagrad, seed, x), x)[0], grad)  # this pass writes in place

    def function(x):
        return program(numbagrad, seed, x)

    func, x, v = numbagrad.func, normal(numbagrad, 3, 4, dtype="float64"), normal(numbagrad, 3, 4, seed=100).double()
    assert_same(func.jvp(function, (x,), (v,)), (y, (grad * torch.from_numpy(v.numpy())).sum()))
    assert_same(func.jvp(func.grad(function), (x,), (v,))[1], curvature)
    assert_same(func.grad(lambda x: func.jvp(function, (x,), (v,))[1])(x), curvature)


@pytest.mark.parametrize("parent", [slice(2, 4), slice(None, None, 2)])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_through_a_view_that_reaches_outside_its_parent(parent, write):
    def run(library):
        x = normal(library, 6, dtype="float64", requires_grad=True)
        base = x * 2
        write(base[parent].as_strided((5,), (1,), 0)[1:], x.sum())
        return base, gradients(library, base, [x])

    assert_same(run(numbagrad), run(torch))


def recurrence(library, steps):
    x, table = normal(library, 2, steps, 8, requires_grad=True), normal(library, steps, 8, requires_grad=True)
    inputs, out, state = x * 2, library.zeros(2, steps, 8), 0
    for t in range(steps):
        token = library.tensor([t, 0])
        state = (state + inputs[:, t] + table[token] + library.nn.functional.embedding(token, table)).tanh()
        out[:, t] = state
        out[:, t] += inputs.select(1, t)
    return out, [x, table]


def test_a_loop_over_parts_agrees():
    assert_same(*[gradients(library, *recurrence(library, 5)) for library in (numbagrad, torch)])


def test_the_backward_pass_of_a_loop_over_parts_is_linear():
    class Counter(observer.Observer):
        elements = 0

        def __call__(self, plan, operands):
            self.elements += sum(buffer.numel for buffer in plan.buffers)
            return super().__call__(plan, operands)

    def allocated(steps):
        total = recurrence(numbagrad, steps)[0].sum()
        with Counter() as counter:
            total.backward()
        return counter.elements

    assert allocated(40) < 4.5 * allocated(10)


def test_gradients_that_others_can_see_are_not_overwritten():
    def run(library):
        x, seen = normal(library, 4, requires_grad=True), []
        y = x * 2
        y[0] = x[1]
        middle = y.clone()
        y.register_hook(seen.append)
        y[1] = x[2]
        seed = normal(library, 4, seed=1)
        grads = library.autograd.grad([y, middle, x + 0], [x, middle], [seed] * 3)
        return seed, grads, seen

    assert_same(run(numbagrad), run(torch))


def test_elementwise_results_go_into_out():
    def run(library):
        x, wide, short = normal(library, 3, 4), library.zeros(3, 4).double(), library.zeros(0)
        y = x.clone()
        library.add(x, 1, out=y[0:3].t().t())
        library.mul(y, y, out=y)
        library.sub(x[:, :2], y[:, 2:], out=y[:, :2])
        with pytest.raises(RuntimeError):
            library.exp(x.requires_grad_(), out=y)
        with library.no_grad():
            return y, library.add(x, x, out=wide), library.neg(x, out=short), library.gt(x, 0, out=x > 1)

    assert_same(run(numbagrad), run(torch))
