"""The oracle fails where it should."""

import numpy as np
import pytest

import numbagrad
from tests.oracle import agree, assert_same, both_raise

SMALL = np.array([1e-5, -2e-5], "float32")


@pytest.mark.parametrize(
    ("got", "expected", "tolerance"),
    [
        (SMALL * 0, SMALL, None),
        (SMALL * 1.001, SMALL, None),
        (SMALL * 1e-20, SMALL * 0, None),
        ([SMALL * 1e9, SMALL * 0], [SMALL * 1e9, SMALL], None),
        (np.array([np.inf, 0]), np.array([np.inf, 1e-30]), None),
        (np.nextafter(SMALL, 1), SMALL, 0),
        (SMALL * np.nan, SMALL, None),
        (SMALL.astype("float64"), SMALL, None),
        (SMALL[None], SMALL, None),
        (10**9 + 1, 10**9, 1),
        ({"a": 1}, {"b": 1}, None),
    ],
)
def test_differences_are_noticed(got, expected, tolerance):
    with pytest.raises(AssertionError):
        assert_same(got, expected, tolerance)


def test_rounding_passes():
    assert_same(np.nextafter(SMALL, 1), SMALL)
    assert_same([SMALL, np.nan, -np.inf, SMALL[:0]], [SMALL, np.nan, -np.inf, SMALL[:0]], 0)


def test_a_stated_scale_admits_only_its_own_noise():
    assert_same(SMALL / 10, SMALL * 0, scale=1)
    with pytest.raises(AssertionError):
        assert_same(SMALL * 10, SMALL * 0, scale=1)


def test_both_libraries_are_run():
    with pytest.raises(AssertionError):
        agree(lambda library: library.ones(2) * 1e-9 * (library is numbagrad))
    with pytest.raises(AssertionError, match="numbagrad did not raise"):
        both_raise(lambda library: 1 / (library is numbagrad))
