"""Sums, products and powers."""

from collections.abc import Callable
from typing import Any

from numbagrad.core import dtypes
from numbagrad.core.plans.plan import Operand
from numbagrad.core.plans.primitive import number_type
from numbagrad.core.plans.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor
from numbagrad.ir import expr
from numbagrad.ir.expr import Expr, constant, define, fma, where
from numbagrad.ir.math import powers
from numbagrad.ops.elementwise.pointwise import Choice, Number, Pointwise, TensorLike, choosing, elementwise
from numbagrad.ops.elementwise.promotion import Parametric, parametric
from numbagrad.ops.registry import method, op


def _check_alpha(dtype: dtypes.dtype, a: Operand, b: Operand, alpha: Operand) -> None:
    if isinstance(alpha, Ref) and alpha.dtype.is_complex and not dtype.is_complex:
        raise RuntimeError(f"alpha is complex, and cannot scale a result of {dtype}")
    if isinstance(alpha, Scalar) and alpha.type is bool and dtype is not dtypes.bool:
        raise RuntimeError(f"alpha is a bool, which cannot scale a result of {dtype}")
    if isinstance(alpha, Scalar) and alpha.type is float and not dtype.is_inexact:
        raise RuntimeError(f"alpha is a float, which cannot scale a result of {dtype}")


def _check_subtraction(dtype: dtypes.dtype, a: Operand, b: Operand, alpha: Operand = None) -> None:
    if any(isinstance(x, Ref) and x.dtype is dtypes.bool for x in (a, b)):
        raise NotImplementedError(
            "a bool tensor cannot be subtracted, or subtracted from: `~a` inverts, `a ^ b` compares"
        )
    _check_alpha(dtype, a, b, alpha)


_add = Pointwise(lambda a, b: a + b, name="add")
_sub = Parametric(lambda a, b: a - b, 2, _check_subtraction, name="sub")
_rsub = Parametric(lambda a, b: b - a, 2, _check_subtraction, tensors=(0,), name="rsub")
_add_scaled = Parametric(lambda a, b, alpha: fma(b, alpha, a), 2, _check_alpha, name="add")
_sub_scaled = Parametric(lambda a, b, alpha: fma(b, -alpha, a), 2, _check_subtraction, name="sub")

_add.as_operator("add")
_sub.as_operator("sub", reflected=False)
_rsub.as_reflected("sub")
_ONE = 1  # the default alpha. It is compared with `is`, so that 1.0 and True still reach `_check_alpha`


@choosing()
def add(input: TensorLike, other: TensorLike, _last: Tensor | None = None, *, alpha: Number = _ONE) -> Choice:
    """`input + alpha * other`, broadcast to a common shape and promoted to a common dtype.

    `alpha` must be an integer if the result is. The older form `add(input, alpha, other)` also works.

    >>> numbagrad.add(numbagrad.tensor([1.0, 2.0]), numbagrad.tensor([[10.0], [20.0]]), alpha=2)
    tensor([[21., 22.],
            [41., 42.]])
    """
    if _last is not None:  # the older form, `add(input, alpha, other)`
        return _add_scaled, input, _last, other
    return (_add, input, other) if alpha is _ONE else (_add_scaled, input, other, alpha)


@choosing("subtract")
def sub(input: TensorLike, other: TensorLike, _last: Tensor | None = None, *, alpha: Number = _ONE) -> Choice:
    """`input - alpha * other`, with the broadcasting and promotion of `add`. Neither may be a bool tensor."""
    if _last is not None:
        return _sub_scaled, input, _last, other
    return (_sub, input, other) if alpha is _ONE else (_sub_scaled, input, other, alpha)


@choosing(inplace=False, method=False)
def rsub(input: TensorLike, other: TensorLike, *, alpha: Number = _ONE) -> Choice:
    """`other - alpha * input`: `sub` with its operands exchanged."""
    return (_rsub, input, other) if alpha is _ONE else (_sub_scaled, other, input, alpha)


@elementwise("multiply", operator="mul", numbers=(0, 1))
def mul(input: Expr, other: Expr) -> Expr:
    """`input * other`, element by element, broadcast to a common shape and promoted to a common dtype."""
    return input * other


@elementwise("negative", operator="neg", accepts="ifc")
def neg(input: Expr) -> Expr:
    """`-input`. To invert a bool tensor, use `logical_not`."""
    return -input


@op("__pos__")
def positive(input: Tensor) -> Tensor:
    """`+input`, which is the tensor itself and not a copy."""
    if input.dtype is dtypes.bool:
        raise RuntimeError("unary `+` needs a tensor of numbers, but got one of bools")
    return input


def _check_addcdiv(dtype: dtypes.dtype, _: Ref, tensor1: Ref, tensor2: Ref, value: Operand) -> None:
    if not (tensor1.dtype.is_inexact or tensor2.dtype.is_inexact):
        raise RuntimeError(f"addcdiv does not divide integers, and got {tensor1.dtype} and {tensor2.dtype}")


_addcmul = Parametric(lambda x, a, b, value: fma(value * a, b, x), 3, accepts="ifc", name="addcmul")
_addcdiv = Parametric(lambda x, a, b, value: x + value * a / b, 3, _check_addcdiv, name="addcdiv")


@choosing()
def addcmul(
    input: TensorLike, tensor1: TensorLike, tensor2: TensorLike, _last: Tensor | None = None, *, value: Number = 1
) -> Choice:
    """`input + value * tensor1 * tensor2`, in one pass over memory."""
    return (_addcmul, input, tensor1, tensor2, value) if _last is None else (_addcmul, input, tensor2, _last, tensor1)


@choosing()
def addcdiv(
    input: TensorLike, tensor1: TensorLike, tensor2: TensorLike, _last: Tensor | None = None, *, value: Number = 1
) -> Choice:
    """`input + value * tensor1 / tensor2`, in one pass over memory. `tensor1` or `tensor2` must hold floats."""
    return (_addcdiv, input, tensor1, tensor2, value) if _last is None else (_addcdiv, input, tensor2, _last, tensor1)


def _check_lerp(dtype: dtypes.dtype, input: Ref, end: Operand, weight: Operand) -> None:
    for name, x in (("end", end), ("weight", weight)):
        if isinstance(x, Ref) and x.dtype is not input.dtype and (x.ndim or name == "end"):
            raise RuntimeError(f"lerp: `input` is {input.dtype}, so `{name}` must be too, but is {x.dtype}")


@parametric(2, check=_check_lerp, accepts="fc")
@define(lambda g, out, start, end, weight: (g * (1 - weight), g * weight, g * (end - start)))
def _lerp(start: Expr, end: Expr, weight: Expr) -> Expr:
    near_start = abs(weight) < 0.5  # going from the nearer end makes both ends exact
    return fma(where(near_start, weight, weight - 1), end - start, where(near_start, start, end))


@choosing()
def lerp(input: Tensor, end: TensorLike, weight: TensorLike) -> Choice:
    """`input + weight * (end - input)`: exactly `input` at a weight of 0, and exactly `end` at 1.

    >>> numbagrad.lerp(numbagrad.tensor([0.0, 4.0]), numbagrad.tensor([8.0, 8.0]), 0.25)
    tensor([2., 5.])
    """
    return _lerp, input, end, weight


def _power(formula: Callable[[Expr], Expr], slope: Callable[[Expr], Expr | float]) -> Pointwise:
    """A power with a known exponent, which is still an operand because it takes part in promotion."""
    defined = define(lambda g, out, x: g * slope(x))(formula)
    return Pointwise(lambda x, exponent: defined(x), bare=False, name="pow")


@define(lambda g, out, x: g * -0.5 * (out * out * out))
def _rsqrt(x: Expr) -> Expr:
    return 1 / expr.sqrt(x)


@define(lambda g, out, x: -g * (out * out))
def _reciprocal(x: Expr) -> Expr:
    return 1 / x


def _slope_of_rsqrt(x: Expr) -> Expr:
    cube = _rsqrt(x) * _rsqrt(x) * _rsqrt(x)
    return -0.5 * (cube if x.is_complex else abs(cube))  # it is -inf at both zeros


_POWERS: dict[float, Pointwise] = {
    0: Pointwise(lambda x, exponent: constant(1, x.dtype), bare=False, name="pow"),
    1: Pointwise(lambda x, exponent: x, bare=False, name="pow"),
    2: _power(lambda x: x * x, lambda x: 2 * x),
    3: _power(lambda x: x * x * x, lambda x: 3 * (x * x)),
    4: _power(lambda x: (x * x) * (x * x), lambda x: 4 * (x * x * x)),
    0.5: _power(expr.sqrt, lambda x: 0.5 * _rsqrt(x)),
    -0.5: _power(_rsqrt, _slope_of_rsqrt),
    -1: _power(_reciprocal, lambda x: -_reciprocal(x * x)),
    -2: _power(lambda x: 1 / (x * x), lambda x: -2 * _reciprocal(x * x * x)),
}
_pow = Pointwise(powers.power, bare=False, name="pow")
_small_integer_pow = Pointwise(lambda x, n: powers.integer_power(x, n, 6), bare=False, name="pow")
_rpow = Pointwise(lambda exponent, base: powers.power(base, exponent), bare=False, contiguous=True, name="pow")


def _power_for(input: TensorLike, exponent: TensorLike) -> Pointwise:
    if not isinstance(exponent, (int, float)):
        return _pow
    special = _POWERS.get(exponent)
    layout = getattr(input, "_layout", None)  # a tensor's, or that of a symbol in a user's formula
    if isinstance(exponent, int) and not (layout.dtype.is_inexact if layout else number_type(input) is float):
        if exponent < 0:
            raise RuntimeError(f"an integer cannot be raised to the negative power {exponent}: convert it to float")
        return special or (_small_integer_pow if exponent < 64 else _pow)
    return special or _pow


@choosing()
def pow(input: TensorLike, exponent: TensorLike) -> Choice:
    """`input ** exponent`, element by element. Either may be a number.

    Integers give integers, so they cannot be raised to a negative Python int.

    >>> numbagrad.pow(numbagrad.tensor([2.0, 3.0]), 2)
    tensor([4., 9.])
    """
    return _power_for(input, exponent), input, exponent


@method()
def __pow__(self: Tensor, exponent: TensorLike) -> Tensor:
    """`self ** exponent`, element by element. See `pow`."""
    operator: Any = _power_for(self, exponent).primitive.operator
    return operator(self, exponent)


@method()
def __ipow__(self: Tensor, exponent: TensorLike) -> Tensor:
    """`self **= exponent`, element by element. See `pow`."""
    return _power_for(self, exponent).inplace_primitive.operator(self, exponent)


_rpow.as_reflected("pow")


@op(inplace=True)
def float_power(input: TensorLike, exponent: TensorLike) -> Tensor:
    """`input ** exponent`, computed and returned in float64 whatever the operands' dtypes."""
    return pow(
        *[
            x.to(dtypes.promote_types(x.dtype, dtypes.float64)) if isinstance(x, Tensor) else x
            for x in (input, exponent)
        ]
    )


@choosing()
def square(input: Tensor) -> Choice:
    """`input * input`."""
    return _POWERS[2], input, 2


@elementwise(to_float=True)
def sqrt(input: Expr) -> Expr:
    """The square root of each element, which is NaN for a negative one."""
    return expr.sqrt(input)


@elementwise(to_float=True)
def rsqrt(input: Expr) -> Expr:
    """`1 / sqrt(input)`."""
    return _rsqrt(input)


@elementwise(to_float=True)
def reciprocal(input: Expr) -> Expr:
    """`1 / input`. Integers give floats of the default dtype."""
    return _reciprocal(input)
