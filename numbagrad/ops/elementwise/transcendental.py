"""Exponentials, logarithms, trigonometry and special functions. Integers are promoted to floats."""

import math
from collections.abc import Callable
from typing import Any

from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, constant, define, isnan, where
from numbagrad.ir.math import elementary, powers, special, trigonometry
from numbagrad.ops.creation.factories import arange
from numbagrad.ops.elementwise.pointwise import Choice, choosing, elementwise, pointwise
from numbagrad.ops.elementwise.promotion import parametric
from numbagrad.ops.registry import op, publish_as

_MAX_POLYGAMMA = 170  # beyond this, n! overflows float64


def _unary(formula: Callable[[Expr], Expr], aliases: str = "", **options: Any) -> Callable[..., Tensor]:
    def public(input: Expr) -> Expr:
        return formula(input)

    public.__name__ = public.__qualname__ = formula.__name__
    public.__doc__ = formula.__doc__
    return elementwise(aliases, to_float=True, **options)(public)


exp, log, tanh, sigmoid = map(_unary, (elementary.exp, elementary.log, elementary.tanh, elementary.sigmoid))
exp2, expm1, log2, log10, log1p = map(_unary, (powers.exp2, powers.expm1, powers.log2, powers.log10, powers.log1p))
sin, cos, tan, sinc = map(_unary, (trigonometry.sin, trigonometry.cos, trigonometry.tan, trigonometry.sinc))
sinh, cosh = map(_unary, (powers.sinh, powers.cosh))
asin, acos, atan, asinh, acosh, atanh = (
    _unary(formula, "arc" + formula.__name__[1:])
    for formula in (trigonometry.asin, trigonometry.acos, trigonometry.atan, powers.asinh, powers.acosh, powers.atanh)
)
erf, erfc, lgamma = map(_unary, (special.erf, special.erfc, special.lgamma))
# Only `numbagrad.special` has these.
erfcx, ndtri, log_ndtr, entr = (
    _unary(formula, function=False, method=False, inplace=False)
    for formula in (special.erfcx, special.ndtri, special.log_ndtr, special.entr)
)
ndtr = _unary(special.ndtr, function=False, method=False, inplace=False, copied=(0,))


@elementwise(to_float=True)
def erfinv(input: Expr) -> Expr:
    return special.erfinv(input) * 1  # so that backward reads the input, as PyTorch's does, and not the result


@elementwise("arctan2", to_float=True)
def atan2(input: Expr, other: Expr) -> Expr:
    return trigonometry.atan2(input, other)


@elementwise(accepts="f")
def hypot(input: Expr, other: Expr) -> Expr:
    return powers.hypot(input, other)


@elementwise(to_float=True)
def deg2rad(input: Expr) -> Expr:
    return input * (math.pi / 180)


@elementwise(to_float=True)
def rad2deg(input: Expr) -> Expr:
    return input * (180 / math.pi)


@elementwise(to_float=True, copied=(0, 1))
def ldexp(input: Expr, other: Expr) -> Expr:
    return input * powers.exp2(other)


@define(
    lambda g, out, a, b, rate: (g * elementary.sigmoid((a - b) * rate), g * elementary.sigmoid((b - a) * rate), None)
)
def _log_of_sum(a: Expr, b: Expr, rate: Expr) -> Expr:
    gap = where(a.eq(b), 0, -abs(a - b))  # equal infinities have no difference
    return where(a > b, a, b) + powers.softplus(gap * rate) * (1 / rate)


@elementwise(accepts="f", inplace=False)
def logaddexp(input: Expr, other: Expr) -> Expr:
    return _log_of_sum(input, other, constant(1, input.dtype))


@elementwise(accepts="f", inplace=False)
def logaddexp2(input: Expr, other: Expr) -> Expr:
    return _log_of_sum(input, other, constant(math.log(2), input.dtype))


def _times_log(logarithm: Callable[[Expr], Expr], shift: int) -> Callable[[Expr, Expr], Expr]:
    """x * logarithm(y), where that is log(y + shift). It is 0 for x = 0, unless y is NaN."""

    @define(
        lambda g, out, x, y: (where(x.eq(0) & (y <= -shift), 0, g * logarithm(y)), g * x / (y + shift if shift else y))
    )
    def formula(x: Expr, y: Expr) -> Expr:
        return where(x.eq(0) & ~isnan(y), 0, x * logarithm(y))

    return formula


_xlogy, _xlog1py = _times_log(elementary.log, 0), _times_log(powers.log1p, 1)


@elementwise(numbers=(0, 1), bare=False, to_float=True)
def xlogy(input: Expr, other: Expr) -> Expr:
    return _xlogy(input, other)


@elementwise(numbers=(0, 1), bare=False, to_float=True, function=False, method=False, inplace=False)
def xlog1py(input: Expr, other: Expr) -> Expr:
    return _xlog1py(input, other)


@define(lambda g, out, p: where((p >= 0) & (p <= 1), g / (abs(p) * (1 - p)), math.nan))
def _log_odds(p: Expr) -> Expr:
    return elementary.log(p / (1 - p))


@parametric(1, to_float=True)
def _logit(p: Expr, eps: Expr | None) -> Expr:
    return _log_odds(p if eps is None else where(p < eps, eps, where(p > 1 - eps, 1 - eps, p)))


@choosing()
def logit(input: Tensor, eps: float | None = None) -> Choice:
    return _logit, input, None if eps is None or eps < 0 else eps


@pointwise(to_float=True, settings=1)
def _polygamma(x: Expr, n: int) -> Expr:
    if n < 0:
        raise RuntimeError(f"polygamma(n, x) does not support negative n, but got {n}")
    if n > _MAX_POLYGAMMA:
        raise RuntimeError(f"polygamma(n, x) supports n up to {_MAX_POLYGAMMA}, but got {n}")
    return special.polygamma(n)(x)


@choosing()
def digamma(input: Tensor) -> Choice:
    return _polygamma, input, 0


@op(method=False)
def polygamma(n: int, input: Tensor) -> Tensor:
    return _polygamma.call(input, n)


publish_as("polygamma", lambda self, n: _polygamma.call(self, n), function=False)
publish_as("polygamma_", lambda self, n: _polygamma.inplace(self, n), function=False)


@op(inplace=True)
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension p."""
    if p < 1:
        raise RuntimeError(f"p has to be greater than or equal to 1, but is {p}")
    halves = arange(p, dtype=input.dtype) / 2
    return lgamma(input.unsqueeze(-1) - halves).sum(-1) + p * (p - 1) / 4 * math.log(math.pi)
