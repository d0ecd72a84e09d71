"""Users' own ops."""

import copy
import math
import pickle
import re
import runpy
from math import exp
from pathlib import Path

import numba
import numpy as np
import pytest
import scipy.special
import torch

import numbagrad
from tests.oracle import assert_same, gradients, normal

ROOT = Path(__file__).parents[2]


def to_second_order(library, function, *shapes, dtype="float64"):
    inputs = [normal(library, *shape, dtype=dtype, requires_grad=True, seed=i) for i, shape in enumerate(shapes)]
    result = function(*inputs)
    first = gradients(library, result, inputs, create_graph=True)
    return result, first, gradients(library, sum((g * g).sum() for g in first), inputs)


def softened(x):
    return math.log1p(exp(x))


@numba.njit
def cubed(x):
    return x**3


def test_a_formula_may_mix_libraries():
    @numbagrad.elementwise
    def formula(a, b):
        import math

        mixed = np.sin(a) * softened(b) + scipy.special.expit(a) + cubed(b) + np.float32(2) * np.clip(a, -1, 0.1)
        return (
            mixed + numbagrad.nn.functional.gelu(a) / (1 + b.abs()) + np.where(a > b, 0.1, 0.3) + math.log(2 + a * a, 3)
        )

    def plain(a, b):
        mixed = a.sin() * b.exp().log1p() + a.sigmoid() + b**3 + 2 * a.clamp(-1, 0.1)
        steps = 0.3 - 0.2 * (a > b).double()
        return mixed + torch.nn.functional.gelu(a) / (1 + b.abs()) + steps + (2 + a * a).log() / math.log(3)

    shapes = (5, 19), (19,)
    assert_same(to_second_order(numbagrad, formula, *shapes), to_second_order(torch, plain, *shapes))


def test_a_branch_that_is_not_taken_has_no_gradient():
    @numbagrad.elementwise
    def formula(x):
        y = 2 * x
        if 0 < y < 1:
            return math.sqrt(y)
        return math.log(-y) if y < 0 else 1

    def plain(x):
        y = 2 * x
        return torch.where(y < 0, y.abs().log(), torch.where(y < 1, y.abs().sqrt(), 1))

    assert_same(to_second_order(numbagrad, formula, (50,)), to_second_order(torch, plain, (50,)))


def test_checks_apply_only_in_their_branch():
    @numbagrad.elementwise
    def quotient(a, b):
        if a < 0:
            raise ValueError("a is negative")
        return a // b if b else -1

    assert quotient(numbagrad.tensor([7, 7]), numbagrad.tensor([2, 0])).tolist() == [3, -1]
    with pytest.raises(ValueError, match="a is negative"):
        quotient(numbagrad.tensor([7, -7]), numbagrad.tensor([2, 0]))


def test_dtypes_masks_and_settings():
    @numbagrad.elementwise
    def series(x, keep, scale=1, *, terms=2):
        return scale * sum(x**i for i in range(terms)) if keep else 0

    x, keep = numbagrad.tensor([2, 3]), numbagrad.tensor([True, False])
    assert_same(series(x, keep), np.array([3, 0]))
    assert_same(series(x, keep, scale=0.5, terms=3), np.float32([3.5, 0]))
    assert_same(series(x.half(), keep), np.float16([3, 0]))
    assert_same(numbagrad.elementwise(lambda x: x > 2 or x < 0)(x), np.array([False, True]))
    assert_same(numbagrad.elementwise(lambda x: float(int(x / 2)))(x), np.float32([1, 1]))


def test_a_given_derivative_gives_the_higher_orders():
    floor = numbagrad.elementwise(lambda x, y: math.floor(x) + y, derivative=lambda x, y: (x * x if x > 0 else 0, None))
    x = numbagrad.tensor([-1.0, 3.0], requires_grad=True)
    (slope,) = numbagrad.autograd.grad(floor(x, x).sum(), x, create_graph=True)
    assert slope.tolist() == [0, 9]
    assert numbagrad.autograd.grad(slope.sum(), x)[0].tolist() == [0, 6]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: math.gamma(x), "no one value"),
        (lambda x: np.cumsum(x), "cumsum cannot be used"),
        (lambda x: x * numbagrad.ones(2), "pass it as an argument"),
    ],
)
def test_what_no_formula_can_do(formula, message):
    with pytest.raises(TypeError, match=message):
        numbagrad.elementwise(formula)(numbagrad.ones(2))


@pytest.mark.parametrize("decorator", ["elementwise", "primitive"])
def test_an_edit_in_a_session_takes_effect(decorator):
    """These functions have no source file, as in the REPL."""
    session = {"numbagrad": numbagrad, "x": numbagrad.tensor(1.0)}
    edits = {
        f"k = 2\ndef helper(x): return x * k\n@numbagrad.{decorator}\ndef f(x): return helper(x)": 2,
        "k = 3": 3,
        "def helper(x): return x + k": 4,
        f"@numbagrad.{decorator}\ndef f(x): return -helper(x)": -4,
    }
    for edit, expected in edits.items():
        exec(edit, session)
        assert eval("f(x)", session).item() == expected


def test_the_recurrence_has_pytorchs_gradients():
    example = runpy.run_path(str(ROOT / "examples/recurrence.py"))
    ours = example["gradients"](numbagrad, example["recurrence"], steps=50)
    assert_same(ours(), example["gradients"](torch, lambda *leaves: example["python_loop"](torch, *leaves), steps=50)())


@numba.njit
def element(x, i):
    return x[i]


@numbagrad.primitive
def pick(x, where, scale=1.0):
    """Two results with gradients, and one without."""
    if scale < 0:
        raise ValueError("the scale is negative")
    return element(x, where[0]) * scale, len(x), x


@pick.backward
def pick_backward(grad, grad_copy, picked, length, copy, x, where, scale):
    total = grad_copy.copy()
    total[where[0]] += grad.item() * scale
    return total


def test_several_results_and_strided_arguments():
    x, where = normal(numbagrad, 6, dtype="float64", requires_grad=True), numbagrad.tensor([1])
    picked, length, _ = pick(x[::2], where, scale=3.0)
    picked.backward()
    assert (picked.item(), length.item()) == (3 * x[2].item(), 3)
    assert x.grad.tolist() == [0, 0, 3, 0, 0, 0]
    assert numbagrad.autograd.gradcheck(pick, (x, where))
    assert numbagrad.autograd.gradgradcheck(pick, (x, where))  # derived from the code of the backward function


def test_errors_reach_the_caller():
    x = normal(numbagrad, 6, dtype="float64", requires_grad=True)
    pick(x, numbagrad.tensor([1]), 1.0)
    with pytest.raises(ValueError, match="the scale is negative"):
        pick(x, numbagrad.tensor([1]), -1.0)
    with pytest.raises(IndexError, match=r"in pick, .* \[6\], \[1\]"):
        numbagrad.autograd.gradcheck(pick, (x, numbagrad.tensor([6])))
    with pytest.raises(IndexError):
        pick(x[:2], numbagrad.tensor([4]))  # new shapes are checked once


def test_a_typing_error_names_the_line():
    @numbagrad.primitive
    def overwrite(x):
        x[0] = 1
        return x

    with pytest.raises(numba.TypingError, match=r"test_custom.py[\s\S]*x\[0\] = 1"):
        overwrite(numbagrad.ones(2))


def test_shapes_may_depend_on_data():
    @numbagrad.primitive
    def repeated(count):
        return np.zeros(count[0])

    assert [len(repeated(numbagrad.tensor([n]))) for n in (2, 5, 0)] == [2, 5, 0]


def test_both_are_replayed_by_compile():
    square = numbagrad.elementwise(lambda x: math.sin(x) if x > 0 else x * x)

    def loss(x, where):
        return square(pick(x, where, 2.0)[0])

    compiled = numbagrad.compile(loss, fullgraph=True)
    for i in range(5):
        x, where = normal(numbagrad, 6, dtype="float64", requires_grad=True, seed=i), numbagrad.tensor([i])
        assert_same(*[(y, numbagrad.autograd.grad(y, x)) for y in (compiled(x, where), loss(x, where))])


@pytest.mark.parametrize("decorator", [numbagrad.elementwise, numbagrad.primitive])
def test_compile_notices_an_edit(decorator):
    factor = 2
    scaled = decorator(lambda x: x * factor)
    compiled, x = numbagrad.compile(lambda x: scaled(x) + 1, fullgraph=True), numbagrad.tensor(1.0)
    assert [compiled(x).item() for _ in range(4)] == [3] * 4
    factor = 3
    assert compiled(x).item() == 4


def test_an_op_is_copied_and_pickled_by_name():
    assert copy.deepcopy(pick) is pick
    assert pickle.loads(pickle.dumps(pick)) is pick


@pytest.mark.parametrize("page", ["custom-ops.md", "numba.md"])
def test_the_documentation_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


def test_a_formula_may_take_any_power():
    def powers(x):
        return x**1.7 + x**-1 + x**5 + 2**x

    x = np.array([0.5, 2.0, 3.0])
    assert_same(numbagrad.elementwise(powers)(numbagrad.tensor(x)), powers(x))
