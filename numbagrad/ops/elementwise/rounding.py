"""Signs, rounding and neighbouring floats."""

import math

from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor
from numbagrad.ir import calculus, expr
from numbagrad.ir.expr import Expr, bitcast, define, isnan, where
from numbagrad.ir.math.elementary import bits_of
from numbagrad.ops.elementwise.pointwise import Choice, Pointwise, choosing, elementwise
from numbagrad.ops.elementwise.promotion import Parametric


@elementwise("absolute", operator="abs", accepts="if")
def abs(input: Expr) -> Expr:
    return input.__abs__()


@elementwise("sgn")
def sign(input: Expr) -> Expr:
    return input if input.dtype == "bool" else calculus.sign(input)


@elementwise(inplace=False)
def signbit(input: Expr) -> Expr:
    return (bits_of(input) if input.is_float else input) < 0


@elementwise(numbers=(1,), to_float=True, copied=(1,))
def copysign(input: Expr, other: Expr) -> Expr:
    return expr.copysign(input, other)


@elementwise(accepts="if")
def floor(input: Expr) -> Expr:
    return expr.floor(input)


@elementwise(accepts="if")
def ceil(input: Expr) -> Expr:
    return expr.ceil(input)


@elementwise("fix", accepts="if")
def trunc(input: Expr) -> Expr:
    return expr.trunc(input)


@define(lambda g, out, x: g)
def _fraction(x: Expr) -> Expr:
    return x - expr.trunc(x)


@elementwise(accepts="f")
def frac(input: Expr) -> Expr:
    return _fraction(input)


_round = Pointwise(expr.rint, accepts="if", name="round")
_round_fraction = Parametric(lambda x, scale: expr.rint(x * scale) / scale, 1, accepts="f", name="round")
_round_whole = Parametric(lambda x, scale: expr.rint(x / scale) * scale, 1, accepts="f", name="round")


@choosing()
def round(input: Tensor, *, decimals: int = 0) -> Choice:
    """Halves go to the even neighbour."""
    if not decimals:
        return _round, input
    return (_round_fraction, input, 10.0**decimals) if decimals > 0 else (_round_whole, input, 10.0**-decimals)


@define(lambda g, out, x, target: (where(x.ne(target), g, 0), None))
def _next_after(x: Expr, target: Expr) -> Expr:
    bits = bits_of(x)
    smallest = expr.copysign(bitcast(expr.constant(1, bits.dtype), x.dtype), target)
    moved = where(x.eq(0), smallest, bitcast(where((x < target) ^ (x < 0), bits + 1, bits - 1), x.dtype))
    return where(isnan(x) | isnan(target), math.nan, where(x.eq(target), target, moved))


def _check_next_after(dtype: dtypes.dtype, *operands: object) -> None:
    if dtype.itemsize == 2:
        raise NotImplementedError(f'"nextafter" not implemented for {dtype}')


_nextafter = Parametric(_next_after, 2, _check_next_after, tensors=(0, 1), accepts="f", name="nextafter")


@choosing()
def nextafter(input: Tensor, other: Tensor) -> Choice:
    return _nextafter, input, other
