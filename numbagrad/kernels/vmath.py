"""Elementary functions as branch-free expressions, which vectorise where calls to libm would not."""

import math
from collections.abc import Sequence

from numbagrad.kernels.expr import Expr, bitcast, constant, define, fma, libm, where

MANTISSA_BITS = {"float32": 23, "float64": 52}
_BIAS = {"float32": 127, "float64": 1023}
_INTEGER = {"float32": "int32", "float64": "int64"}


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule, with the constant term first."""
    total = constant(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def _power_of_two(n: Expr, dtype: str) -> Expr:
    return bitcast((n + _BIAS[dtype]) << MANTISSA_BITS[dtype], dtype)


@define(lambda g, out, x: g * out)
def exp(x: Expr) -> Expr:
    single = x.dtype == "float32"
    low, high = (-104.0, 89.0) if single else (-746.0, 710.0)
    x = where(x > high, high, where(x < low, low, x))
    # Adding this rounds to an integer, and leaves that integer in the low bits.
    shifter = 1.5 * 2.0 ** MANTISSA_BITS[x.dtype]
    shifted = fma(x, 1 / math.log(2), shifter)
    k = shifted - shifter
    ln2_high, ln2_low = (0.693359375, -2.12194440e-4) if single else (0.6931471803691238, 1.9082149292705877e-10)
    r = fma(k, -ln2_low, fma(k, -ln2_high, x))
    series = polynomial(r, [1 / math.factorial(i) for i in range(8 if single else 14)])
    n = bitcast(shifted, _INTEGER[x.dtype]) - bitcast(constant(shifter, x.dtype), _INTEGER[x.dtype])
    # Two factors, so that denormal and infinite results come out right.
    return series * _power_of_two(n >> 1, x.dtype) * _power_of_two(n - (n >> 1), x.dtype)


@define(lambda g, out, x: g / x)
def log(x: Expr) -> Expr:
    return libm("log", x)


@define(lambda g, out, x: g * (1 - out * out))
def tanh(x: Expr) -> Expr:
    return libm("tanh", x)


@define(lambda g, out, x: g * (1 - out) * out)
def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + exp(-x))


def bits_of(x: Expr) -> Expr:
    return bitcast(x, _INTEGER[x.dtype])
