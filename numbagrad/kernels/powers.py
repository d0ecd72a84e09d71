"""Powers, and the exponentials, logarithms and hyperbolic functions that `vmath` leaves out."""

from numbagrad.kernels.expr import BITS, Expr, constant, define, libm, where
from numbagrad.kernels.vmath import exp, log


@define(lambda g, out, x: g * exp(x))
def expm1(x: Expr) -> Expr:
    return libm("expm1", x)


@define(lambda g, out, x: g / (1 + x))
def log1p(x: Expr) -> Expr:
    return libm("log1p", x)


def _power_derivative(g: Expr, out: Expr, x: Expr, y: Expr) -> tuple[Expr, Expr]:
    return where(y.eq(0), 0, g * (y * power(x, y - 1))), g * where(x.eq(0) & (y >= 0), 0, out * log(x))


@define(_power_derivative)
def power(x: Expr, y: Expr) -> Expr:
    return libm("pow", x, y) if x.is_float else _integer_power(x, y)


def _integer_power(x: Expr, y: Expr) -> Expr:
    if x.dtype == "bool":
        return x | ~y
    total, square = constant(1, x.dtype), x
    for bit in range(BITS[x.dtype]):
        total = where(((y >> bit) & 1).ne(0), total * square, total)
        square = square * square
    return where((y < 0) & abs(x).ne(1), 0, total)
