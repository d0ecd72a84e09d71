"""The error function, the gamma function and their relatives."""

import math

from numbagrad.kernels.expr import Expr, define, libm
from numbagrad.kernels.vmath import exp


@define(lambda g, out, x: g * (2 / math.sqrt(math.pi) * exp(-x * x)))
def erf(x: Expr) -> Expr:
    return libm("erf", x)


def ndtr(x: Expr) -> Expr:
    return 0.5 + 0.5 * erf(x * math.sqrt(0.5))
