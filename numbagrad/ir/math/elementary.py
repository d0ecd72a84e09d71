"""exp, log, tanh and sigmoid as branch-free expressions, which vectorise where calls to libm would not.

They are within 4 ulp, with or without a fused multiply-add, and right for NaN, infinities and denormals.
`powers`, `trigonometry` and `special` have the other functions, and share the helpers here.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeVar

from numbagrad.ir.expr import Expr, Term, bitcast, cast, constant, define, fma, where
from numbagrad.ir.math.coefficients import COTH, EXP, LOG, TANH
from numbagrad.runtime import host

MANTISSA_BITS = {"float32": 23, "float64": 52}
BIAS = {"float32": 127, "float64": 1023}
_INTEGER = {"float32": "int32", "float64": "int64"}
_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254")
Choice = TypeVar("Choice")


def by_dtype(x: Expr, single: Choice, double: Choice) -> Choice:
    return single if x.dtype == "float32" else double


def bits_of(x: Expr) -> Expr:
    return bitcast(x, _INTEGER[x.dtype])


def clipped(x: Expr, low: Term | None, high: Term | None) -> Expr:
    """x limited to [low, high], in one instruction for each bound. NaN stays NaN."""
    x = x if low is None else where(x < low, low, x)
    return x if high is None else where(x > high, high, x)


def polynomial(x: Expr, coefficients: Sequence[Term]) -> Expr:
    """Evaluate a polynomial whose constant term comes first.

    This is Horner's rule, but a long polynomial is split into even and odd terms, which can run side by side.
    """
    if len(coefficients) > 9:
        # The first terms stay out of the pairs, since they decide the rounding error.
        even, odd = (_horner(x * x, coefficients[start::2]) for start in (2, 3))
        return _horner(x, [*coefficients[:2], fma(odd, x, even)])
    return _horner(x, coefficients)


def _horner(x: Expr, coefficients: Sequence[Term]) -> Expr:
    total = constant(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def pieces(value: Fraction, bits: int, count: int) -> list[float]:
    """Positive numbers that add up to nearly `value`. All but the last have only `bits` significant bits."""
    if count == 1:
        return [float(value)]
    unit = Fraction(2) ** (math.frexp(value)[1] - bits)
    return [float(value // unit * unit), *pieces(value % unit, bits, count - 1)]


def nearest_integer(x: Expr, factor: float, offset: Term = 0) -> tuple[Expr, Expr]:
    """`x * factor` rounded to an integer k: as a float, and as an integer whose low bits are those of `k + offset`."""
    shifter = offset + 1.5 * 2.0 ** MANTISSA_BITS[x.dtype]  # floats of this size are 1 apart
    shifted = fma(x, factor, shifter)
    return shifted - shifter, bits_of(shifted)


def power_of_two(biased: Expr) -> Expr:
    """The float whose exponent field is the low bits of an integer."""
    dtype = "float32" if biased.dtype == "int32" else "float64"
    return bitcast(biased << MANTISSA_BITS[dtype], dtype)


def ln2_pieces(x: Expr) -> list[float]:
    """ln(2) as a sum of two numbers, the first so short that its product with any exponent of x's dtype is exact."""
    return pieces(_LN2, by_dtype(x, 15, 41), 2)


def reduced_by_ln2(x: Expr, offset: Term = 0) -> tuple[Expr, Expr]:
    """r and 2 ** (k + offset), where x = k * ln(2) + r. That power must be a normal number."""
    k, biased = nearest_integer(x, 1 / math.log(2), offset + BIAS[x.dtype])
    high, low = ln2_pieces(x)
    return fma(k, -low, fma(k, -high, x)), power_of_two(biased)


def _underflow(x: Expr) -> float:
    """Where exp rounds to 0."""
    return by_dtype(x, -104.0, -745.5)


def exp_of_sum(x: Expr, small: Expr | None = None) -> Expr:
    """exp(x + small), where `small` holds the bits that `x` has no room for."""
    x, negative = clipped(x, _underflow(x), by_dtype(x, 89.0, 710.0)), x < 0
    # No one power of two reaches both denormals and infinity, so it is moved inwards and a second factor undoes that.
    r, scale = reduced_by_ln2(x, where(negative, constant(63, x.dtype), -1))
    result = polynomial(r if small is None else r + small, [2 * c for c in EXP[x.dtype]]) * scale
    return where(negative, result * 2.0**-64, result)


@define(lambda g, out, x: g * out)
def exp(x: Expr) -> Expr:
    return exp_of_sum(x)


@define(lambda g, out, x: g * out)
def exp_nonpositive(x: Expr) -> Expr:
    """A shorter `exp`, for arguments that are known to be at most 0, as in a softmax. (It is right up to 40.)"""
    r, scale = reduced_by_ln2(clipped(x, _underflow(x), None), 64)
    return polynomial(r, [c * 2.0**-64 for c in EXP[x.dtype]]) * scale


@define(lambda g, out, x: g * (1 - out) * out)
def sigmoid(x: Expr) -> Expr:
    # exp(r) is (c + r) / (c - r) for c = r * coth(r / 2), whose series is short. The one division serves for both.
    r, scale = reduced_by_ln2(clipped(x, _underflow(x), 40.0), 64)
    c = polynomial(r * r, COTH[x.dtype])
    above = (c + r) * scale
    return above / fma(c - r, 2.0**64, above)


@define(lambda g, out, x: g * fma(-out, out, 1))
def tanh(x: Expr) -> Expr:
    # The addition formula, for x = k * ln(2) / 2 + r. The tanh of the first part is (2 ** k - 1) / (2 ** k + 1).
    x = clipped(x, -20.0, 20.0)
    k, biased = nearest_integer(x, 2 / math.log(2), BIAS[x.dtype])
    r = fma(k, -math.log(2) / 2, x)  # the error grows with k, but tanh flattens faster
    t, scale = r * polynomial(r * r, TANH[x.dtype]), power_of_two(biased)
    above, below = 1 - scale, 1 + scale
    return fma(below, t, -above) / fma(-above, t, below)


def split_exponent(x: Expr, denormals: bool = True) -> tuple[Expr, Expr]:
    """e and m, where a positive x is 2 ** e * m and m lies between sqrt(1/2) and sqrt(2)."""
    width, tiny = MANTISSA_BITS[x.dtype], x < 2.0 ** (1 - BIAS[x.dtype])
    start = bits_of(constant(math.sqrt(0.5), x.dtype))
    distance = bits_of(where(tiny, x * 2.0**64, x) if denormals else x) - start
    e = cast(cast(distance >> width, "int32"), x.dtype)  # before AVX-512 only 32-bit integers convert as vectors
    return where(tiny, e - 64, e) if denormals else e, bitcast((distance & (2**width - 1)) + start, x.dtype)


def log_near_one(f: Expr, series: dict[str, tuple[float, ...]] = LOG) -> Expr:
    """log(1 + f) as 2 * atanh(s), arranged so that the leading term is f itself, which is exact."""
    s = f / (f + 2)
    return fma(-s, fma(-(s * s), polynomial(s * s, series[f.dtype][1:]), f), f)


def with_log_limits(x: Expr, usual: Expr) -> Expr:
    """A logarithm of x, given its value for positive, finite x."""
    return where(x > 0, where(x < math.inf, usual, x), where(x.eq(0), constant(-math.inf, x.dtype), math.nan))


@define(lambda g, out, x: g / x)
def log(x: Expr) -> Expr:
    e, m = split_exponent(x)
    return with_log_limits(x, fma(e, math.log(2), log_near_one(m - 1)))


def product_error(a: Expr, b: Expr) -> Expr:
    """What rounding `a * b` loses."""
    if host.HAS_FMA:
        return fma(a, b, -(a * b))
    mask = -1 << (MANTISSA_BITS[a.dtype] + 2) // 2
    a_high, b_high = (bitcast(bits_of(x) & mask, x.dtype) for x in (a, b))
    a_low, b_low = a - a_high, b - b_high
    return a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low
