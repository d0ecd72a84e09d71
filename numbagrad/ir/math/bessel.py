"""Bessel functions of orders 0 and 1."""

import math

from numbagrad.ir.calculus import sign
from numbagrad.ir.expr import Expr, cast, define, libm, sqrt, where
from numbagrad.ir.math.coefficients import I0E, I1E, K0_FAR, K0_NEAR, K1_FAR, K1_NEAR
from numbagrad.ir.math.elementary import clipped, exp, log, polynomial


def _fitted(x: Expr, coefficients: dict[str, tuple[float, ...]]) -> Expr:
    bounded = clipped(abs(x), None, 2.0**60)
    return polynomial((bounded - 5) / (bounded + 5), coefficients[x.dtype]) / sqrt(abs(x) + 1)


def _over(value: Expr, x: Expr) -> Expr:
    """`value / x` for a function of order 1, which is x / 2 near 0."""
    is_tiny = abs(x) < 1e-30
    return where(is_tiny, 0.5, value / where(is_tiny, 1, x))


@define(lambda g, out, x: g * (i1e(x) - sign(x) * out))  # type: ignore[has-type]
def i0e(x: Expr) -> Expr:
    return _fitted(x, I0E)


@define(lambda g, out, x: g * (i0e(x) - sign(x) * out - _over(out, x)))
def i1e(x: Expr) -> Expr:
    bounded = clipped(x, -(2.0**60), 2.0**60)
    return _fitted(x, I1E) * (bounded / (abs(bounded) + 1))


@define(lambda g, out, x: g * i1(x))  # type: ignore[has-type]
def i0(x: Expr) -> Expr:
    return i0e(x) * exp(abs(x))


@define(lambda g, out, x: g * (i0(x) - _over(out, x)))
def i1(x: Expr) -> Expr:
    return i1e(x) * exp(abs(x))


def _second_kind(x: Expr, near: Expr, far: dict[str, tuple[float, ...]], is_scaled: bool) -> Expr:
    scaled = polynomial(4 / x - 1, far[x.dtype]) / sqrt(x)
    value = where(x > 2, scaled, near * exp(x)) if is_scaled else where(x > 2, scaled * exp(-x), near)
    return where(x.eq(0), math.inf, value)


def k0(x: Expr, is_scaled: bool = False) -> Expr:
    return _second_kind(x, polynomial(x * x, K0_NEAR[x.dtype]) - log(x * 0.5) * i0(x), K0_FAR, is_scaled)


def k1(x: Expr, is_scaled: bool = False) -> Expr:
    return _second_kind(x, polynomial(x * x, K1_NEAR[x.dtype]) / x + log(x * 0.5) * i1(x), K1_FAR, is_scaled)


def oscillating(name: str, x: Expr) -> Expr:
    """j0, j1, y0 or y1. Not every C library has them in single precision."""
    return cast(libm(name, cast(x, "float64")), x.dtype)
