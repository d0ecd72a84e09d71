"""Exponentials, logarithms and trigonometry."""

from numbagrad.kernels import powers, special, trigonometry, vmath
from numbagrad.kernels.expr import Expr
from numbagrad.ops.pointwise import elementwise


@elementwise(to_float=True)
def exp(input: Expr) -> Expr:
    return vmath.exp(input)


@elementwise(to_float=True)
def log(input: Expr) -> Expr:
    return vmath.log(input)


@elementwise(to_float=True)
def tanh(input: Expr) -> Expr:
    return vmath.tanh(input)


@elementwise(to_float=True)
def sigmoid(input: Expr) -> Expr:
    return vmath.sigmoid(input)


@elementwise(to_float=True)
def expm1(input: Expr) -> Expr:
    return powers.expm1(input)


@elementwise(to_float=True)
def log1p(input: Expr) -> Expr:
    return powers.log1p(input)


@elementwise(to_float=True)
def sin(input: Expr) -> Expr:
    return trigonometry.sin(input)


@elementwise(to_float=True)
def cos(input: Expr) -> Expr:
    return trigonometry.cos(input)


@elementwise(to_float=True)
def erf(input: Expr) -> Expr:
    return special.erf(input)
