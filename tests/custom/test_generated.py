"""Reverse mode, forward mode and finite differences agree on random programs, with and without checkpoints."""

import itertools
import random

import numba
import numpy as np
import pytest

import numbagrad
from numbagrad.custom import compiled, identity
from numbagrad.custom.programs import checkpoints
from tests.custom.programs import generated


@numba.njit
def seed_numba(seed):
    np.random.seed(seed)


def ops_of(function):
    """The derived program's own ops, which spare the time that Numba takes over the function."""
    version = compiled.Compiled(function, None, 0)
    kinds = tuple(compiled.native.type_of("float64", ndim) for ndim in (1, 2, None))
    return version.program(kinds)


def check(seed):
    text, function = generated(seed)
    rng = np.random.default_rng(seed)
    point, direction = ([rng.uniform(-1, 1, shape) for shape in (6, (3, 6), ())] for _ in range(2))
    weights = rng.normal(size=()), rng.normal(size=6)

    def dot(a, b):
        return sum(float((np.asarray(x) * y).sum()) for x, y in zip(a, b, strict=True))

    def in_python(step):
        np.random.seed(seed)
        x, y, p = (a + step * b for a, b in zip(point, direction, strict=True))
        return dot(function(x, y, float(p)), weights)

    seed_numba(seed)
    program, (tensors, tangents, seeds) = (
        ops_of(function),
        [[*map(numbagrad.tensor, x)] for x in (point, direction, weights)],
    )
    operands = tensors + [numbagrad.tensor(compiled.generators.state())] * program.source.may_draw
    layouts = tuple(x._layout for x in seeds)
    forward = dot(program.tangents(operands, dict(enumerate(tangents)), layouts, (0, 1)), weights)
    reverse = dot(program.gradients(operands, layouts, dict(enumerate(seeds)), [True] * 3), direction)
    assert reverse == pytest.approx(forward, rel=1e-9, abs=1e-11), text
    assert reverse == pytest.approx((in_python(1e-7) - in_python(-1e-7)) / 2e-7, rel=1e-5, abs=1e-6), text


@pytest.mark.parametrize("seed", [*range(30), *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(30, 300)]])
def test_a_random_program(seed, monkeypatch):
    if seed % 2:  # every trip of a loop is thrown away and run again
        monkeypatch.setattr(identity, "_library_is_extended", lambda: True)  # which keeps this code out of the cache
        for name, value in {"RETAINED": -1, "SEGMENT": 1, "FIRST_TRIPS": 1, "GROWTH": 1 + seed % 4 // 2}.items():
            monkeypatch.setattr(checkpoints, name, value)
    check(seed)


def stencil(seed):
    """Two sweeps along rows of a table, which may read the row that they write or one that overlaps it."""
    pick = random.Random(seed).choice
    lines = ["def program(first, a, b, low, high):", "    u, total = first.copy(), 0.0", "    v, w = u[a:], u[b:]"]
    for _ in range(2):
        reads = [f"{pick('vww')}[{pick(['i', 'i', 'i + 1', 'i - 1', 'i + 2', 'i - 3', 'low'])}]" for _ in range(3)]
        lines.append(f"    for i in {pick(['range(low, high)', 'range(high - 1, low - 1, -1)'])}:")
        lines.append(
            f"        {pick(['v[i] =', 'w[i] =', 'w[i] =', 'w[i] +=', 'total +='])} {{}} * {{}} - {{}} / 2".format(
                *reads
            )
        )
    text = "\n".join([*lines, "    return total + np.sin(u * np.arange(len(u))).sum()"])
    exec(text, scope := {"np": np})
    return text, scope["program"]


@pytest.mark.parametrize("seed", [*range(12), *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 200)]])
def test_a_random_stencil(seed):
    text, function = stencil(seed)
    gradient, (x, d) = (
        numbagrad.custom.value_and_grad(function),
        np.random.default_rng(seed).uniform(-0.4, 0.4, (2, 90)),
    )
    for rows, count in itertools.product([(0, 0), (0, 1), (2, 0), (0, 45), (23, 0), (0, 22)], [0, 1, 2, 3, 20, 37]):
        args = *rows, 3, 3 + count
        expected = function(x + 1e-30j * d, *args).imag * 1e30  # a complex step, which is exact
        assert gradient(x, *args)[1] @ d == pytest.approx(expected, rel=1e-9), (text, args)
