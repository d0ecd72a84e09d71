"""Matrix products, at the sizes that reach each path. Small integers make every sum exact."""

import itertools

import numpy as np
import pytest

import numbagrad
from tests.oracle import assert_same, noting

DTYPES = [numbagrad.float32, numbagrad.float64, numbagrad.bfloat16, numbagrad.float16]


def integers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype("float64")


def stored(array, dtype, by_columns=False, margin=0):
    """A matrix that lies by rows or by columns, with `margin` unused NaNs before each."""
    lines = array.T if by_columns else array
    x = numbagrad.from_numpy(np.pad(lines, [(0, 0), (margin, 0)], constant_values=np.nan)).to(dtype).contiguous()
    return x[:, margin:].T if by_columns else x[:, margin:]


def check(m, k, n, dtype, bias_shape=None, margin=0):
    a, b, bias = integers(m, k), integers(n, k).T, integers(*bias_shape) if bias_shape else 0
    expected = numbagrad.from_numpy(a @ b + bias).to(dtype)
    for turned in itertools.product((False, True), repeat=2):
        x, y = (stored(array, dtype, by_columns, margin) for array, by_columns in zip((a, b), turned, strict=True))
        result = numbagrad.addmm(stored(bias, dtype), x, y) if bias_shape else x @ y
        with noting(f"{m} x {k} x {n}, by columns: {turned}"):
            assert result.dtype is dtype
            assert_same(result.double(), expected.double(), 0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_height_of_the_last_tile(dtype):
    for m, n in itertools.product(range(1, 15), (5, 33, 83)):
        check(m, 18, n, dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("sizes", [(1, 530, 1003), (3, 1031, 517), (5, 530, 1003), (50, 530, 1003), (301, 1024, 70)])
def test_a_large_operand_is_streamed(sizes, dtype):
    check(*sizes, dtype, (1, sizes[2]))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("sizes", [(2, 9, 300), (70, 300, 131), (200, 20, 3)])
def test_a_bias_for_each_row_or_for_all(sizes, dtype):
    for shape in [(sizes[0], 1), (1, 1), sizes[::2]]:
        check(*sizes, dtype, shape)


@pytest.mark.parametrize("sizes", [(19, 512, 23), (40, 777, 90), (5, 8192, 7), (5, 9001, 7)])
def test_a_long_sum_is_taken_in_slices(sizes):
    check(*sizes, numbagrad.float32)
    check(*sizes, numbagrad.float32, (1, sizes[2]))


@pytest.mark.parametrize("margin", [1, 2])
@pytest.mark.parametrize("depth", [63, 64])
def test_pairs_of_bfloat16_may_start_anywhere(depth, margin):
    check(50, depth, 37, numbagrad.bfloat16, margin=margin)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_an_infinity_reaches_only_its_row_and_column(dtype):
    a, b = abs(integers(50, 64)) + 1, abs(integers(64, 37)) + 1
    a[49, 3], b[5, 36] = np.inf, np.inf
    assert_same((stored(a, dtype) @ stored(b, dtype, True)).isinf(), np.isinf(a @ b))
