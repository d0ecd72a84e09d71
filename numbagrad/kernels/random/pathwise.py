"""How a gamma or beta draw moves with its first parameter, a, when its quantile is held still.

That is -(dF/da) / f, for the distribution function F and the density f. Writing F, or F - 1 in the upper tail, as
R * f makes it -(R * score + dR/da), where the score is d(log f)/da. R is a continued fraction, and smooth enough in
a for a central difference to keep eight digits.
"""

import math

from numbagrad.runtime.jit.dialect import Pointer, njit

_MAX_TERMS = 20_000
_NEARLY_NORMAL = 1e7  # a shape from which the fractions converge too slowly, and are not needed


@njit
def _ratio(x: float, a: float, b: float, upper: bool) -> float:
    """R, for beta(a, b), or for gamma(a) if b is 0. The fraction 1 / (1 + t1 / (1 + t2 / ...)), by Lentz's method."""
    if upper and b:
        x, a, b = 1 - x, b, a
    value, c, d = 1.0, math.inf, 1.0
    for n in range(1, _MAX_TERMS):
        m, odd = n // 2, n % 2
        if upper and not b:
            term = (m + 1 - a if odd else m) / x
        else:
            weight = (a + b + m if odd else b - m) if b else 1.0
            term = (-(a + m) if odd else m) * weight * x / ((a + n - 1) * (a + n))
        d, c = 1 / ((1 + term * d) or 1e-300), (1 + term / c) or 1e-300
        value *= c * d
        if not abs(c * d - 1) > 1e-15:
            break
    if b:
        value *= x * (1 - x) / a
    elif not upper:
        value *= x / a
    return -value if upper else value


@njit
def slopes(
    out: Pointer, draws: Pointer, first: Pointer, second: Pointer, scores: Pointer, start: int, stop: int
) -> None:
    for i in range(start, stop):
        x, a, b = draws[i], first[i], second[i]
        if not b and a > _NEARLY_NORMAL:
            out[i] = 1 + (x - a) / (2 * a)
            continue
        upper = x > ((a + 1) / (a + b + 2) if b else a + 1)
        step = 1e-4 * min(a, math.sqrt(a))
        below, above = _ratio(x, a - step, b, upper), _ratio(x, a + step, b, upper)
        out[i] = -((above + below) / 2 * scores[i] + (above - below) / (2 * step))
