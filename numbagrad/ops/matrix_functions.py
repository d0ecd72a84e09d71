"""Powers and exponentials of square matrices."""

import math
import operator

import numpy as np

from numbagrad.core.graph import Needs
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import primitive
from numbagrad.core.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ops.joining import cat
from numbagrad.ops.lapack import Array, call_numpy, check_matrices, identity_like
from numbagrad.ops.registry import op
from numbagrad.ops.solvers import inverse

# Twenty terms of the series are exact in float64 for a norm up to 1. They are summed four at a time.
_TAYLOR = np.array([1 / math.factorial(i) for i in range(20)]).reshape(5, 4)


def _exponential(a: Array) -> Array:
    """Halve each matrix until it is small, sum the series, and square it back."""
    halvings = np.maximum(np.frexp(np.abs(a).sum(-2).max(-1))[1], 0)[..., None, None]
    powers = np.empty((4, *a.shape), a.dtype if halvings.max() < 3 else np.float64)  # squaring multiplies errors
    powers[0], powers[1] = np.eye(a.shape[-1]), np.ldexp(a, -halvings)
    np.matmul(powers[1], powers[1], out=powers[2])
    np.matmul(powers[2], powers[1], out=powers[3])
    *groups, total = (_TAYLOR.astype(powers.dtype) @ powers.reshape(4, -1)).reshape(5, *a.shape)
    fourth = powers[2] @ powers[2]
    for group in reversed(groups):
        total = total @ fourth + group
    for done in range(halvings.max()):
        total = np.where(done < halvings, total @ total, total)
    return total


@primitive()
def _matrix_exp(plan: Plan, a: Ref) -> Ref:
    def rule(needs: Needs, grad: Tensor, a: Tensor) -> tuple[Tensor]:
        n = a.shape[-1]
        block = cat([cat([a.mT, grad], -1), cat([a.new_zeros(a.shape), a.mT], -1)], -2)
        return (_matrix_exp(block)[..., :n, n:],)

    check_matrices("matrix_exp", a, square=True)
    plan.derive(rule, a)
    return call_numpy(plan, _exponential, [a], a.shape)[0]


@op()
def matrix_exp(input: Tensor) -> Tensor:
    return _matrix_exp(input)


@op()
def matrix_power(input: Tensor, n: int) -> Tensor:
    if input.ndim < 2 or input.shape[-1] != input.shape[-2]:
        raise RuntimeError(f"linalg.matrix_power: expected batches of square matrices, but got {list(input.shape)}")
    if operator.index(n) in (0, 1):
        return input.clone() if n else input.clone().copy_(identity_like(input))
    result = base = inverse(input) if n < 0 else input
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result
