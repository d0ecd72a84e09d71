"""Arithmetic."""

from numbagrad.kernels.expr import Expr, define, fma, where
from numbagrad.ops.pointwise import Choice, Number, TensorLike, choosing, elementwise, pointwise


@pointwise()
def _add(a: Expr, b: Expr) -> Expr:
    return a + b


@pointwise(accepts="if")
def _sub(a: Expr, b: Expr) -> Expr:
    return a - b


@pointwise()
def _add_scaled(a: Expr, b: Expr, alpha: Expr) -> Expr:
    return fma(b, alpha, a)


_add.as_operator("add")
_sub.as_operator("sub")


@choosing()
def add(input: TensorLike, other: TensorLike, *, alpha: Number = 1) -> Choice:
    return (_add, input, other) if alpha == 1 else (_add_scaled, input, other, alpha)


@choosing("subtract")
def sub(input: TensorLike, other: TensorLike, *, alpha: Number = 1) -> Choice:
    return (_sub, input, other) if alpha == 1 else (_add_scaled, input, other, -alpha)


@elementwise("multiply", operator="mul")
def mul(input: Expr, other: Expr) -> Expr:
    return input * other


@elementwise(operator="truediv", to_float=True)
def true_divide(input: Expr, other: Expr) -> Expr:
    return input / other


@elementwise("negative", operator="neg", accepts="if")
def neg(input: Expr) -> Expr:
    return -input


@define(lambda g, out, x: where(out <= 0, 0, g))
def _relu(x: Expr) -> Expr:
    return where(x < 0, 0, x)


@elementwise(accepts="if")
def relu(input: Expr) -> Expr:
    return _relu(input)
