"""Primitives as data, and planning from layouts alone."""

import os

import pytest

import numbagrad
from numbagrad.core import observer
from numbagrad.core.layout import layout_of
from numbagrad.core.plans.primitive import primitive_of, result_layouts
from numbagrad.ir.math import elementary
from numbagrad.ops.elementwise.pointwise import Pointwise
from numbagrad.ops.linalg.matmul import matrix_product
from numbagrad.ops.nn.convolution import _convolution
from numbagrad.ops.reduce.softmax import Mode, normalised_exp
from numbagrad.ops.reduce.sums import _sum
from numbagrad.runtime import abi
from numbagrad.runtime.jit import cache, loader
from tests.runtime.children import in_child

AFFINE = Pointwise(lambda x, y, z: elementary.exp(x) * y + z)


def floats(*shape, strides=None):
    return layout_of(shape, numbagrad.float32, strides)


class Plans(observer.Observer):
    def __init__(self):
        self.seen = []

    def __call__(self, plan, operands):
        self.seen.append(plan)
        return super().__call__(plan, operands)


def plan_with_an_empty_cache(folder):
    """Importing needs the runtime's own code, so the cache is exchanged after that."""
    usual, os.environ["NUMBAGRAD_CACHE_DIR"] = cache.usable_directory, folder
    cache.usable_directory = usual.__wrapped__

    def spent():
        return loader.builds, len(loader._addresses), abi.state.allocations

    before, huge = spent(), 1 << 20
    assert result_layouts(AFFINE.call, floats(huge, 1), floats(huge), 2) == (floats(huge, huge),)
    assert result_layouts(_sum, floats(huge, huge), [0], True, None) == (floats(1, huge),)
    assert result_layouts(matrix_product, floats(300, 200), floats(100, 200), False, True) == (floats(300, 100),)
    assert result_layouts(normalised_exp, floats(70, 90), 1, Mode.SOFTMAX) == (floats(70, 90),)
    for kernel, groups in [(1, 1), (3, 1), (5, 1), (3, 64)]:  # each is planned in a different way
        x, weight = floats(8, 64, 32, 32), floats(64, 64 // groups, kernel, kernel)
        (result,) = result_layouts(_convolution, x, weight, floats(64), 2, 1, 0, 1, groups)
        assert result is floats(8, 64, 33 - kernel, 33 - kernel)
    assert spent() == before and str(cache.usable_directory()) == folder and not os.listdir(folder)

    cache.usable_directory = usual
    AFFINE.call(numbagrad.empty(2), 1.0, 2.0)
    assert spent()[1] > before[1] and spent()[2] > before[2]


def test_planning_needs_no_code_and_no_memory(tmp_path):
    in_child(plan_with_an_empty_cache, str(tmp_path / "cache"))


def test_planning_gives_the_layout_that_running_does():
    x = numbagrad.ones(3, 4).t()
    assert result_layouts(AFFINE.call, x._layout, 1.0, 2) == (AFFINE.call(x, 1.0, 2)._layout,)


def test_planning_makes_the_checks():
    with pytest.raises(RuntimeError):
        result_layouts(matrix_product, floats(2, 3), floats(2, 3), False, False)
    with pytest.raises(RuntimeError, match="expanded"):
        result_layouts(AFFINE.inplace, floats(3, strides=(0,)), 1.0, 2.0)
    with pytest.raises(TypeError, match="expected a Layout, a number or None, but got Tensor"):
        result_layouts(_sum, numbagrad.ones(2), None, False, None)


def test_a_plan_knows_its_primitive_and_settings():
    x = numbagrad.ones(2, 3)
    with Plans() as plans:
        x.sum([1], keepdim=True)
    (plan,) = plans.seen
    assert plan.primitive is primitive_of(_sum) and plan.settings == ((1,), True, None)
    assert plan.repeat(numbagrad.ones(1, 5)).tolist() == [[5]]


def test_only_a_formula_has_a_generated_forward_rule():
    x = numbagrad.ones(2, 2)
    with Plans() as plans:
        y = x * 3.0
        x @ x
    formula, product = plans.seen
    assert product.forward is None
    (tangent,) = formula.forward(formula, (x, 3.0), (x + 1, None), (y,))
    assert tangent.tolist() == [[6, 6], [6, 6]]


@pytest.mark.parametrize("in_place", [False, True])
def test_forward_mode_uses_the_slot_if_it_is_filled(in_place):
    square = Pointwise(lambda x: x * x)
    call = square.inplace if in_place else square.call

    def pushed():
        primal, tangent = numbagrad.tensor([1.0, 2.0]), numbagrad.tensor([1.0, 10.0])
        return [x.tolist() for x in numbagrad.func.jvp(lambda x: call(x.clone()), (primal,), (tangent,))]

    assert pushed() == [[1, 4], [2, 40]]
    primitive_of(call).forward = lambda plan, operands, tangents, results: [operands[0] + tangents[0] + results[0]]
    assert pushed() == [[1, 4], [3, 16]]
