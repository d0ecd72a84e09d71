"""Quotients and remainders."""

from numbagrad.ir import expr
from numbagrad.ir.expr import Expr, cast, constant, copysign, define, fma, rarely, require, where
from numbagrad.ir.math.elementary import MANTISSA_BITS
from numbagrad.ops.elementwise.pointwise import Choice, Pointwise, TensorLike, choosing, elementwise
from numbagrad.ops.registry import METHODS, publish_as
from numbagrad.runtime import host


def _nonzero(divisor: Expr) -> Expr:
    return require(divisor.ne(0), divisor, RuntimeError, "ZeroDivisionError")


def _flat(g: Expr, out: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The derivative of a rounded quotient, which is a step function of both operands."""
    return constant(0, g.dtype), constant(0, g.dtype)


def _integer_quotient(a: Expr, b: Expr) -> Expr:
    """No CPU divides vectors of integers, so this goes through float64 where the conversions vectorise."""
    b = _nonzero(b)
    if a.dtype in ("uint32", "uint64"):
        return a / b
    if a.dtype != "int64":
        return cast(cast(cast(a, "float64") / cast(b, "float64"), "int32"), a.dtype)
    if host.VECTOR_BYTES < 64:
        return a / b
    # Divide in float64, then divide the remainder. The inverse is shrunk so that neither estimate overshoots, and each
    # has 49 correct bits, so their sum is the quotient or is one closer to zero.
    inverse, quotient = (1 - 2.0**-50) / cast(b, "float64"), constant(0, "int64")
    for _ in range(2):
        quotient = quotient + cast(cast(a - quotient * b, "float64") * inverse, "int64")
    short = -abs(a - quotient * b) <= -abs(b)  # compared as negatives, because abs(-2**63) overflows
    return where(short, quotient + (((a ^ b) >> 63) | 1), quotient)


@define(_flat)
def _truncated_quotient(a: Expr, b: Expr) -> Expr:
    return expr.trunc(a / b) if a.is_float else _integer_quotient(a, b)


@define(lambda g, out, a, b: (g, -g * _truncated_quotient(a, b)))
def _truncated_remainder(a: Expr, b: Expr) -> Expr:
    if not a.is_float:
        return a - _integer_quotient(a, b) * b
    if not host.HAS_FMA:
        return a.rem(b)
    # A quotient that fits the mantissa is right, or one too large if the division rounded up. Then `fma` gives the
    # exact remainder, or that minus |b|. Larger quotients go to libm.
    size, quotient = abs(b), expr.trunc(abs(a / b))
    rest = fma(-quotient, size, abs(a))
    usual = copysign(where(rest < 0, rest + size, rest), a)
    return rarely((quotient >= 2.0 ** MANTISSA_BITS[a.dtype]) | size.eq(float("inf")), "fmod", (a, b), usual)


def _differs_in_sign(rest: Expr, b: Expr) -> Expr:
    return rest.ne(0) & ((rest < 0) ^ (b < 0))


@define(_flat)
def _floored_quotient(a: Expr, b: Expr) -> Expr:
    rest = _truncated_remainder(a, b)
    quotient = (a - rest) / b if a.is_float else _integer_quotient(a, b)
    quotient = where(_differs_in_sign(rest, b), quotient - 1, quotient)
    return where(b.eq(0), a / b, copysign(expr.rint(quotient), a / b)) if a.is_float else quotient


@define(lambda g, out, a, b: (g, -g * _floored_quotient(a, b)))
def _floored_remainder(a: Expr, b: Expr) -> Expr:
    rest = _truncated_remainder(a, b)
    return where(_differs_in_sign(rest, b), rest + b, rest)


_DIVISIONS: dict[str | None, Pointwise] = {
    None: Pointwise(lambda a, b: a / b, to_float=True, name="div"),
    "trunc": Pointwise(_truncated_quotient, accepts="if", name="div"),
    "floor": Pointwise(_floored_quotient, accepts="if", name="div"),
}
_DIVISIONS[None].as_operator("truediv", reflected=False)
Pointwise(lambda b, a: a / b, to_float=True, copied=(0,), name="div").as_reflected("truediv")
publish_as("__div__", METHODS["__truediv__"], function=False)
publish_as("__rdiv__", METHODS["__rtruediv__"], function=False)


@choosing("divide")
def div(input: TensorLike, other: TensorLike, *, rounding_mode: str | None = None) -> Choice:
    """`input / other`, element by element, with broadcasting.

    With no `rounding_mode`, integers give floats of the default dtype. "trunc" rounds the quotient towards zero and
    "floor" rounds it down. With either, integers stay integers, and dividing them by zero raises.

    >>> x = numbagrad.tensor([7.0, -7.0])
    >>> x.div(2), x.div(2, rounding_mode="trunc"), x.div(2, rounding_mode="floor")
    (tensor([ 3.5000, -3.5000]), tensor([ 3., -3.]), tensor([ 3., -4.]))
    """
    if rounding_mode not in _DIVISIONS:
        raise RuntimeError(f"div: {rounding_mode!r} is not a rounding_mode: choose None, 'trunc' or 'floor'")
    return _DIVISIONS[rounding_mode], input, other


@choosing()
def true_divide(input: TensorLike, other: TensorLike) -> Choice:
    """`input / other` with no rounding, so integers give floats of the default dtype."""
    return _DIVISIONS[None], input, other


@elementwise(operator="floordiv", numbers=(0, 1), accepts="if")
def floor_divide(input: Expr, other: Expr) -> Expr:
    """`input // other`: the quotient rounded down, as in Python. Dividing integers by zero raises."""
    return _floored_quotient(input, other)


@elementwise(operator="mod", numbers=(0, 1), bare=False, accepts="if")
def remainder(input: Expr, other: Expr) -> Expr:
    """`input % other`: what `floor_divide` leaves over. It has the sign of `other`, as in Python.

    >>> numbagrad.tensor([7.0, -7.0]).remainder(3)
    tensor([1., 2.])
    """
    return _floored_remainder(input, other)


@elementwise(numbers=(1,), accepts="if")
def fmod(input: Expr, other: Expr) -> Expr:
    """What is left over when the quotient is rounded towards zero. It has the sign of `input`, as in C.

    >>> numbagrad.tensor([7.0, -7.0]).fmod(3)
    tensor([ 1., -1.])
    """
    return _truncated_remainder(input, other)
