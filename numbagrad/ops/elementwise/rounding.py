"""Signs, rounding and neighbouring floats."""

import math

from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor
from numbagrad.ir import calculus, expr
from numbagrad.ir.expr import Expr, bitcast, define, isnan, where
from numbagrad.ir.math.elementary import bits_of
from numbagrad.ops.elementwise.pointwise import Choice, Pointwise, TensorLike, choosing, elementwise
from numbagrad.ops.elementwise.promotion import Parametric


@elementwise("absolute", operator="abs", accepts="if")
def abs(input: Expr) -> Expr:
    """The magnitude of each element. The gradient at 0 is 0."""
    return input.__abs__()


@elementwise("sgn")
def sign(input: Expr) -> Expr:
    """1 for a positive element, -1 for a negative one, and 0 for zero and NaN, in the input's dtype."""
    return input if input.dtype == "bool" else calculus.sign(input)


@elementwise(inplace=False)
def signbit(input: Expr) -> Expr:
    """A bool tensor of where the sign bit is set. Unlike `input < 0`, it is true for -0.0."""
    return (bits_of(input) if input.is_float else input) < 0


@elementwise(numbers=(1,), to_float=True, copied=(1,))
def copysign(input: Expr, other: Expr) -> Expr:
    """The magnitude of `input` with the sign bit of `other`, as floats."""
    return expr.copysign(input, other)


@elementwise(accepts="if")
def floor(input: Expr) -> Expr:
    """Each element rounded down to a whole number, in the same dtype."""
    return expr.floor(input)


@elementwise(accepts="if")
def ceil(input: Expr) -> Expr:
    """Each element rounded up to a whole number, in the same dtype."""
    return expr.ceil(input)


@elementwise("fix", accepts="if")
def trunc(input: Expr) -> Expr:
    """Each element rounded towards zero to a whole number, in the same dtype."""
    return expr.trunc(input)


@define(lambda g, out, x: g)
def _fraction(x: Expr) -> Expr:
    return x - expr.trunc(x)


@elementwise(accepts="f")
def frac(input: Expr) -> Expr:
    """`input - trunc(input)`: the part after the point, with the element's sign."""
    return _fraction(input)


_round = Pointwise(expr.rint, accepts="if", name="round")
_round_fraction = Parametric(lambda x, scale: expr.rint(x * scale) / scale, 1, accepts="f", name="round")
_round_whole = Parametric(lambda x, scale: expr.rint(x / scale) * scale, 1, accepts="f", name="round")


@choosing()
def round(input: TensorLike, *, decimals: int = 0) -> Choice:
    """Each element rounded to the nearest multiple of `10 ** -decimals`. Halves go to the even neighbour.

    >>> numbagrad.tensor([0.5, 1.5, 2.5]).round()
    tensor([0., 2., 2.])
    >>> numbagrad.tensor([1234.0]).round(decimals=-2)
    tensor([1200.])
    """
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
        raise NotImplementedError(f"nextafter is not implemented for {dtype}: use float32 or float64")


_nextafter = Parametric(_next_after, 2, _check_next_after, tensors=(0, 1), accepts="f", name="nextafter")


@choosing()
def nextafter(input: Tensor, other: Tensor) -> Choice:
    """The float that is adjacent to `input` on the side of `other`, in float32 or float64."""
    return _nextafter, input, other
