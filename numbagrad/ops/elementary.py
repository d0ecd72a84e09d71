"""Exponentials, logarithms and trigonometry."""

from numbagrad.kernels import vmath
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
