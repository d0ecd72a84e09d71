"""The circular functions and their inverses."""

import math
from fractions import Fraction
from typing import NamedTuple

from numbagrad.ir.expr import BITS, Expr, bitcast, cast, constant, copysign, define, fma, rarely, rint, sqrt, where
from numbagrad.ir.math.coefficients import ASIN, ATAN, COS, COT, SIN
from numbagrad.ir.math.elementary import MANTISSA_BITS, bits_of, by_dtype, nearest_integer, pieces, polynomial
from numbagrad.runtime import host

_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291048747229615390820314")


class _Angle(NamedTuple):
    """An angle as a number of quarter turns, in an integer's low bits, and what is left over."""

    quarters: Expr
    rest: Expr
    square: Expr  # the square of what is left over

    def sine(self, more_quarters: int = 0) -> Expr:
        quarters, rest, square = self
        sin, cos = rest * _in_pairs(square, SIN[rest.dtype]), _in_pairs(square, COS[rest.dtype])
        width = BITS[rest.dtype]
        sign = ((quarters + more_quarters) << (width - 2)) & (-1 << (width - 1))
        return bitcast(bits_of(where((quarters & 1).eq(more_quarters), sin, cos)) ^ sign, rest.dtype)

    def tangent(self) -> Expr:
        odd, c = (self.quarters & 1).ne(0), polynomial(self.square, COT[self.rest.dtype])
        return where(odd, -c, self.rest) / where(odd, self.rest, c)


def _in_pairs(z: Expr, coefficients: tuple[float, ...]) -> Expr:
    """A polynomial by Estrin's scheme. Integrators feed each sine into the next, so its latency is their speed."""
    terms = [constant(c, z.dtype) for c in coefficients]
    while len(terms) > 1:
        terms = [polynomial(z, terms[i : i + 2]) for i in range(0, len(terms), 2)]
        z = z * z
    return terms[0]


def _too_large(x: Expr) -> Expr:
    """Where `_reduced` runs out of digits of pi, and libm takes over."""
    return abs(x) > by_dtype(x, 1e5, 1e12 if host.HAS_FMA else 1e6)


def _reduced(x: Expr) -> _Angle:
    """x as quarter turns and a remainder. Expressions are interned, so a sine and a cosine of x share this work."""
    k, quarters = nearest_integer(x, 2 / math.pi)
    if host.HAS_FMA:
        first, second, third = pieces(_HALF_PI, MANTISSA_BITS[x.dtype] + 1, 3)
        nearly = fma(k, -second, fma(k, -first, x))
        return _Angle(quarters, fma(k, -third, nearly), nearly * nearly)
    # Short pieces, in float64, make the products exact.
    r, k = cast(x, "float64"), cast(k, "float64")
    for piece in pieces(_HALF_PI, 33, by_dtype(x, 2, 4)):
        r = r - k * piece
    r = cast(r, x.dtype)
    return _Angle(quarters, r, r * r)


def _half_turns(x: Expr) -> _Angle:
    """The angle pi * x, whose reduction is exact."""
    x = x - 2 * rint(x * 0.5)
    k, quarters = nearest_integer(x, 2.0)
    r = fma(k, -0.5, x) * math.pi
    return _Angle(quarters, r, r * r)


@define(lambda g, out, x: g * cos(x))  # type: ignore[has-type]
def sin(x: Expr) -> Expr:
    return rarely(_too_large(x), "sin", (x,), _reduced(x).sine())


@define(lambda g, out, x: g * -sin(x))
def cos(x: Expr) -> Expr:
    return rarely(_too_large(x), "cos", (x,), _reduced(x).sine(1))


@define(lambda g, out, x: g * fma(out, out, 1))
def tan(x: Expr) -> Expr:
    return rarely(_too_large(x), "tan", (x,), _reduced(x).tangent())


@define(lambda g, out, x: g * math.pi * cospi(x))  # type: ignore[has-type]
def sinpi(x: Expr) -> Expr:
    return _half_turns(x).sine()


@define(lambda g, out, x: g * -math.pi * sinpi(x))
def cospi(x: Expr) -> Expr:
    return _half_turns(x).sine(1)


def sinc(x: Expr) -> Expr:
    """sin(pi * x) / (pi * x). Near 0 it is a series, because there the quotient's derivatives cancel."""
    if x.is_complex:
        angle = where(x.eq(0), 1, x * math.pi)
        return where(x.eq(0), 1, sin(angle) / angle)
    near = abs(x) < 0.25
    small, large = where(near, x, 0), where(near, 1, x)
    series = [(-(math.pi**2)) ** i / math.factorial(2 * i + 1) for i in range(by_dtype(x, 6, 10))]
    return where(near, polynomial(small * small, series), sinpi(large) * (1 / math.pi) / large)


def _odd_series(t: Expr, square: Expr, coefficients: tuple[float, ...]) -> Expr:
    return fma(t * square, polynomial(square, coefficients[1:]), t)


def _first_quadrant(y: Expr, x: Expr, ratio_of_equals: Expr | None = None) -> Expr:
    steep = y > x
    t = where(steep, x, y) / where(steep, y, x)
    t = t if ratio_of_equals is None else where(x.eq(y), ratio_of_equals, t)
    angle = _odd_series(t, t * t, ATAN[t.dtype])
    return where(steep, math.pi / 2 - angle, angle)


@define(lambda g, out, x: g / fma(x, x, 1))
def atan(x: Expr) -> Expr:
    return copysign(_first_quadrant(abs(x), constant(1, x.dtype)), x)


def _atan2_derivative(g: Expr, out: Expr, y: Expr, x: Expr) -> tuple[Expr, Expr]:
    square = fma(x, x, y * y)
    scale = where(square.eq(0), 0, g / square)
    return x * scale, -y * scale


@define(_atan2_derivative)
def atan2(y: Expr, x: Expr) -> Expr:
    angle = _first_quadrant(abs(y), abs(x), cast(x.ne(0), x.dtype))  # two zeros or two infinities have no quotient
    return copysign(where(bits_of(x) < 0, math.pi - angle, angle), y)


def _folded_asin(x: Expr) -> tuple[Expr, Expr]:
    """Whether |x| is above a half. Then half of acos(|x|) if it is, and asin(|x|) if not."""
    outer = abs(x) > 0.5
    square = where(outer, fma(abs(x), -0.5, 0.5), x * x)
    return outer, _odd_series(where(outer, sqrt(square), abs(x)), square, ASIN[x.dtype])


@define(lambda g, out, x: g / sqrt((1 - x) * (1 + x)))
def asin(x: Expr) -> Expr:
    outer, angle = _folded_asin(x)
    return copysign(where(outer, fma(angle, -2, math.pi / 2), angle), x)


@define(lambda g, out, x: -g / sqrt((1 - x) * (1 + x)))
def acos(x: Expr) -> Expr:
    outer, angle = _folded_asin(x)
    return where(outer, where(x < 0, fma(angle, -2, math.pi), 2 * angle), math.pi / 2 - copysign(angle, x))
