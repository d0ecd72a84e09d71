"""The circular functions and their inverses."""

from numbagrad.kernels.expr import Expr, define, libm


@define(lambda g, out, x: g * cos(x))
def sin(x: Expr) -> Expr:
    return libm("sin", x)


@define(lambda g, out, x: g * -sin(x))
def cos(x: Expr) -> Expr:
    return libm("cos", x)
