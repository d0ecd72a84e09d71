"""Random programs of views and in-place writes, in both modes of differentiation, against PyTorch."""

import random

import pytest
import torch

import numbagrad
from tests.oracle import assert_same, gradients, normal

VIEWS = [
    lambda x: x.transpose(0, -1),
    lambda x: x[1:] if x.ndim else x,
    lambda x: x[..., ::2] if x.ndim else x,
    lambda x: x[-1] if x.ndim and len(x) else x,
    lambda x: x.unsqueeze(0),
    lambda x: x.reshape(-1),
    lambda x: x.diagonal() if x.ndim > 1 else x,
]
FRESH = [lambda x, y: x + 1, lambda x, y: x.clone().sin() * y, lambda x, y: x.clone(), lambda x, y: x.detach() * 2]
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

    def function(x):
        return program(numbagrad, seed, x)

    func, x, v = numbagrad.func, normal(numbagrad, 3, 4, dtype="float64"), normal(numbagrad, 3, 4, seed=100).double()
    assert_same(func.jvp(function, (x,), (v,)), (y, (grad * torch.from_numpy(v.numpy())).sum()))
    assert_same(func.jvp(func.grad(function), (x,), (v,))[1], curvature)
    assert_same(func.grad(lambda x: func.jvp(function, (x,), (v,))[1])(x), curvature)
