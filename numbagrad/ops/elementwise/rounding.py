"""Signs, rounding and neighbouring floats."""

import math

from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor
from numbagrad.ir import calculus, expr
from numbagrad.ir.expr import Expr, bitcast, define, isnan, where
from numbagrad.ir.math.elementary import bits_of
from numbagrad.ir.math.powers import exp2
from numbagrad.ops.elementwise.pointwise import Choice, Pointwise, TensorLike, choosing, elementwise
from numbagrad.ops.elementwise.promotion import Parametric
from numbagrad.ops.registry import op
from numbagrad.return_types import MantissaAndExponent, named_result


@elementwise("absolute", operator="abs", accepts="ifc")
def abs(input: Expr) -> Expr:
    """The magnitude of each element. The gradient at 0 is 0."""
    return input.__abs__()


@elementwise()
def sgn(input: Expr) -> Expr:
    """`sign`, which for a complex number is `input / abs(input)`, or 0 at 0."""
    return input if input.dtype == "bool" else calculus.sign(input)


@elementwise(accepts="bif")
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


def _split(x: Expr) -> tuple[Expr, Expr]:
    """In float64, where scaling up any subnormal is exact."""
    wide = expr.cast(x, "float64")
    is_tiny = wide.__abs__() < 2.0**-1000
    bits = bits_of(where(is_tiny, wide * 2.0**64, wide))
    is_ordinary = x.ne(0) & (x.__abs__() < math.inf)
    mantissa = expr.cast(bitcast(bits & ~(0x7FF << 52) | 1022 << 52, "float64"), x.dtype)
    exponent = (bits >> 52 & 0x7FF) - 1022 - expr.cast(is_tiny, "int64") * 64
    return where(is_ordinary, mantissa, x), expr.cast(where(is_ordinary, exponent, 0), "int32")


@define(lambda g, out, x: g / exp2(expr.cast(_split(x)[1], g.dtype)))
def _mantissa_of(x: Expr) -> Expr:
    return _split(x)[0]


_mantissa = Pointwise(_mantissa_of, accepts="f", tensors=(0,), copied=(0,), name="frexp")
_exponent = Pointwise(lambda x: _split(x)[1], accepts="f", name="frexp")
_Frexp = named_result("frexp", MantissaAndExponent)


@op()
def frexp(input: Tensor) -> MantissaAndExponent:
    """(mantissa, exponent) with `input == mantissa * 2 ** exponent`, and the mantissa's size in [0.5, 1) or 0."""
    return _Frexp((_mantissa.call(input), _exponent.call(input)))
