"""The formulas that softmax's kernels share with its generated loops."""

from numbagrad.ir.expr import Expr, cast, where
from numbagrad.ir.math.elementary import clipped, exp_nonpositive


def larger(a: Expr, b: Expr) -> Expr:
    """The larger of two, in one instruction. It may drop a NaN, which still reaches the total of the exponentials."""
    return where(a > b, a, b)


def clamped(peak: Expr, limit: Expr) -> Expr:
    return clipped(peak, -cast(limit, peak.dtype), cast(limit, peak.dtype))


def exp_below(x: Expr, peak: Expr) -> Expr:
    """exp(x - peak), and 1 for an infinite x above a clamped peak."""
    return exp_nonpositive(clipped(x - peak, None, 0))
