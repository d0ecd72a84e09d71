"""The elementary functions of a complex number. Each keeps the derivative of its real namesake."""

import math
from collections.abc import Callable

from numbagrad.ir.expr import ON_COMPLEX, Expr, copysign, fma, imag, isnan, maximum, minimum, pair, real, sqrt, where
from numbagrad.ir.math import powers, trigonometry
from numbagrad.ir.math.elementary import exp, log, sigmoid, tanh
from numbagrad.ir.math.powers import acosh, asinh, atanh, cosh, expm1, hypot, log1p, sinh
from numbagrad.ir.math.trigonometry import acos, asin, atan, atan2, cos, sin

Function = Callable[..., Expr]


def _of_parts(function: Function) -> Callable[[Callable[[Expr, Expr], Expr]], None]:
    """Give a function its body for x + iy."""
    return lambda body: ON_COMPLEX.update({function: lambda z: body(real(z), imag(z))})


def _turned(function: Function) -> Function:
    """z -> -i * function(i * z), which takes an odd hyperbolic function to its circular namesake."""

    def body(z: Expr) -> Expr:
        w = function(pair(-imag(z), real(z)))
        return pair(imag(w), -real(w))

    return body


def _times(size: Expr, factor: Expr) -> Expr:
    """A product in which 0 beats an overflow, so that a function stays real on the real axis."""
    return where(factor.eq(0), factor, size * factor)


@_of_parts(exp)
def _exp(x: Expr, y: Expr) -> Expr:
    return pair(exp(x) * cos(y), _times(exp(x), sin(y)))


@_of_parts(expm1)
def _expm1(x: Expr, y: Expr) -> Expr:
    half = sin(0.5 * y)
    return pair(fma(expm1(x), cos(y), -2 * half * half), _times(exp(x), sin(y)))


@_of_parts(log)
def _log(x: Expr, y: Expr) -> Expr:
    large, small, size = maximum(abs(x), abs(y)), minimum(abs(x), abs(y)), hypot(x, y)
    near_one = 0.5 * log1p(fma(small, small, (large - 1) * (large + 1)))
    return pair(where(abs(size - 1) < 0.25, near_one, log(size)), atan2(y, x))


@_of_parts(log1p)
def _log1p(x: Expr, y: Expr) -> Expr:
    far = log(pair(1 + x, y))
    return pair(where(abs(x) + abs(y) < 0.5, 0.5 * log1p(fma(y, y, x * (2 + x))), real(far)), imag(far))


@_of_parts(sinh)
def _sinh(x: Expr, y: Expr) -> Expr:
    return pair(sinh(x) * cos(y), _times(cosh(x), sin(y)))


@_of_parts(cosh)
def _cosh(x: Expr, y: Expr) -> Expr:
    return pair(cosh(x) * cos(y), _times(sinh(x), sin(y)))


@_of_parts(tanh)
def _tanh(x: Expr, y: Expr) -> Expr:
    """In terms of 1 / cosh(x) ** 2, so that nothing overflows."""
    flat, t = 1 / (cosh(x) * cosh(x)), tanh(x)
    divisor = fma(flat * cos(y), cos(y), t * t)
    return pair(t / divisor, flat * sin(y) * cos(y) / divisor)


def _roots(x: Expr, y: Expr) -> tuple[Expr, Expr, Expr, Expr]:
    """The parts of sqrt(1 - z) and sqrt(1 + z). Kahan's forms of the inverses use them, and keep to the branch cuts."""
    below, above = sqrt(pair(1 - x, -y)), sqrt(pair(1 + x, y))
    return real(below), imag(below), real(above), imag(above)


@_of_parts(asin)
def _asin(x: Expr, y: Expr) -> Expr:
    a, b, c, d = _roots(x, y)
    return pair(atan2(x, a * c - b * d), asinh(a * d - b * c))


@_of_parts(acos)
def _acos(x: Expr, y: Expr) -> Expr:
    a, b, c, d = _roots(x, y)
    return pair(2 * atan2(a, c), asinh(b * c - a * d))


@_of_parts(acosh)
def _acosh(x: Expr, y: Expr) -> Expr:
    w = acos(pair(x, y))
    return pair(abs(imag(w)), copysign(real(w), y))


@_of_parts(atanh)
def _atanh(x: Expr, y: Expr) -> Expr:
    gap = 1 - abs(x)
    return pair(
        copysign(0.25 * log1p(4 * abs(x) / fma(gap, gap, y * y)), x), 0.5 * atan2(2 * y, fma(gap, 1 + abs(x), -y * y))
    )


def _sigmoid(z: Expr) -> Expr:
    small = exp(where(real(z) < 0, z, -z))
    return where(real(z) < 0, small, 1) / (1 + small)


def _power(z: Expr, w: Expr) -> Expr:
    return where(w.eq(0), 1, where(z.eq(0) & (real(w) > 0) & ~isnan(w), 0, exp(w * log(z))))


ON_COMPLEX.update(
    {
        sin: _turned(sinh),
        trigonometry.tan: _turned(tanh),
        atan: _turned(atanh),
        asinh: _turned(asin),
        cos: lambda z: cosh(pair(-imag(z), real(z))),
        sigmoid: _sigmoid,
        powers.exp2: lambda z: exp(z * math.log(2)),
        powers.log2: lambda z: log(z) / math.log(2),
        powers.log10: lambda z: log(z) / math.log(10),
        powers.power: _power,
    }
)
