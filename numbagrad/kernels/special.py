"""Functions of two numbers whose work depends on the values, so that they are taken an element at a time."""

import math
from collections.abc import Callable

from numbagrad.runtime.jit.dialect import Pointer, njit

_EPSILON, _MOST_TERMS = 2.0**-53, 100_000
# B(2k) / (2k)!, for the Euler-Maclaurin formula.
_CORRECTIONS = (1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160, -691 / 1307674368000, 1 / 74724249600)


@njit
def _gamma_weight(a: float, x: float) -> float:
    """x ** a * exp(-x) / gamma(a). For a large `a`, Stirling's series keeps the big terms from cancelling."""
    if a < 30:
        return math.exp(a * math.log(x) - x - math.lgamma(a))
    t, r = (x - a) / a, 1 / (a * a)
    excess = (math.log1p(t) if abs(t) < 0.5 else math.log(x / a)) - t
    stirling = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r / 1680))) / a
    return math.exp(a * excess - stirling) * math.sqrt(a / (2 * math.pi))


@njit
def _lower_series(a: float, x: float) -> float:
    term = total = 1 / a
    for n in range(1, _MOST_TERMS):
        term *= x / (a + n)
        total += term
        if term <= total * _EPSILON:
            break
    return total * _gamma_weight(a, x)


@njit
def _upper_fraction(a: float, x: float) -> float:
    """Legendre's continued fraction, by the ratios of successive numerators and denominators."""
    base = x + 1 - a
    above, below, value = math.inf, 1 / base, 1 / base
    for n in range(1, _MOST_TERMS):
        part, base = n * (a - n), base + 2
        above, below = base + part / above, 1 / (base + part * below)
        value *= above * below
        if abs(above * below - 1) <= 2 * _EPSILON:
            break
    return value * _gamma_weight(a, x)


@njit
def _gamma_tails(a: float, x: float) -> tuple[float, float]:
    """The gamma distribution's mass below x, and above it."""
    if not (a >= 0 and x >= 0) or (a == x and (a == 0 or a == math.inf)):
        return math.nan, math.nan
    if a == 0 or x == math.inf:
        return 1.0, 0.0
    if x == 0 or a == math.inf:
        return 0.0, 1.0
    if a > 1e8:  # the sums would be too long, and the cube root of such a variable is as good as normal
        z = (math.expm1(math.log(x / a) / 3) + 1 / (9 * a)) * math.sqrt(4.5 * a)
        return math.erfc(-z) / 2, math.erfc(z) / 2
    if x < max(a, 1.0):
        lower = _lower_series(a, x)
        return lower, 1 - lower
    upper = _upper_fraction(a, x)
    return 1 - upper, upper


@njit
def igamma(a: float, x: float) -> float:
    return _gamma_tails(a, x)[0]


@njit
def igammac(a: float, x: float) -> float:
    return _gamma_tails(a, x)[1]


@njit
def zeta(s: float, q: float) -> float:
    if s == 1 or (s > 1 and q <= 0 and q == math.floor(q)):
        return math.inf
    if not (s > 1 and q > -_MOST_TERMS) or (q < 0 and s != math.floor(s)):
        return math.nan
    total = 0.0
    while q < 16 + s:
        term = q**-s
        total, q = total + term, q + 1
        if q > 1 and not abs(term) * q > abs(total) * _EPSILON * min(s - 1, 1.0):
            return total
    factor = s * q ** (-s - 1)
    total += q ** (1 - s) / (s - 1) + q**-s / 2
    for k, correction in enumerate(_CORRECTIONS):
        total += correction * factor
        factor *= (s + 2 * k + 1) * (s + 2 * k + 2) / (q * q)
    return total


@njit
def gcd(a: int, b: int) -> int:
    while b:
        a, b = b, a % b
    return abs(a)


def _orthogonal(first: Callable[..., float], following: Callable[..., float]) -> Callable[[float, float], float]:
    """Polynomials that start at 1 and `first(x)`. `following(k, x, p, q)` gives number k + 1 from the last two."""
    first, following = njit(first), njit(following)

    @njit
    def polynomial(x: float, n: float) -> float:
        if not n >= 1:
            return 1.0 if n > -1 else 0.0
        before, value = 1.0, first(x)
        for k in range(1, int(n)):
            if math.isnan(value):
                break
            before, value = value, following(k, x, value, before)
        return value

    return polynomial


chebyshev_polynomial_t = _orthogonal(lambda x: x, lambda k, x, p, q: 2 * x * p - q)
chebyshev_polynomial_u = _orthogonal(lambda x: 2 * x, lambda k, x, p, q: 2 * x * p - q)
hermite_polynomial_h = _orthogonal(lambda x: 2 * x, lambda k, x, p, q: 2 * x * p - 2 * k * q)
hermite_polynomial_he = _orthogonal(lambda x: x, lambda k, x, p, q: x * p - k * q)
laguerre_polynomial_l = _orthogonal(lambda x: 1 - x, lambda k, x, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1))
legendre_polynomial_p = _orthogonal(lambda x: x, lambda k, x, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1))


def each(name: str) -> Callable[..., int]:
    """The kernel that applies one of the functions above."""
    function = globals()[name]

    @njit
    def kernel(a: Pointer, b: Pointer, out: Pointer, start: int, stop: int) -> int:
        for i in range(start, stop):
            out[i] = function(a[i], b[i])
        return 0

    return kernel
