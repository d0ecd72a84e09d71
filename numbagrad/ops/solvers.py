"""Linear systems, inverses and determinants."""

import math
from typing import Any

import numpy as np

from numbagrad.core import dtypes
from numbagrad.core.graph import Needs
from numbagrad.core.layout import broadcast_shapes
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import primitive
from numbagrad.core.product import gemm_arguments, product_work
from numbagrad.core.steps import Ref, Scratch
from numbagrad.core.tensor import Tensor
from numbagrad.kernels import blocking
from numbagrad.ops.joining import cat
from numbagrad.ops.lapack import Array, call_numpy, check_matrices, finite, identity_like, per_matrix
from numbagrad.ops.registry import op, with_common_keywords
from numbagrad.ops.return_types import named_result
from numbagrad.ops.views import reshaped
from numbagrad.runtime.kernel import Kernel

_SOLVE = Kernel("triangular.solve")
_Slogdet = named_result("slogdet", "sign logabsdet")
_CholeskyEx = named_result("linalg_cholesky_ex", "L info")
_TriangularSolve = named_result("triangular_solve", "solution cloned_coefficient")


def _substitute(plan: Plan, a: Ref, b: Ref, upper: bool, unit: bool = False) -> Ref:
    check_matrices(plan.name, a, b, square=True)
    batch, (n, columns) = broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.shape[-2:]
    out, count = plan.empty((*batch, n, columns), a.dtype), math.prod(batch)
    if out.numel:
        b = b if b.strides[-1] == 1 or columns == 1 else plan.copy(b)
        a, b = (reshaped(plan, x.expand(batch + x.shape[-2:]), (count, *x.shape[-2:])) for x in (a, b))
        panel = blocking.PANEL_BYTES // a.dtype.itemsize
        plan.launch(
            _SOLVE,
            *(gemm_arguments(a.dtype), Scratch(a.dtype, n * panel), (n, columns, panel, upper, unit)),
            *((a, *a.strides), (b, *b.strides[:2]), out),
            writes=[out],
            items=count * -(-columns // panel),
            work=count * product_work(n * (n + 100) // 2 * max(columns, 16), a.dtype),
        )
    return out


@primitive(settings=2)
def _solve_triangular(plan: Plan, a: Ref, b: Ref, upper: bool, unit: bool) -> Ref:
    def rule(needs: Needs, grad: Tensor, a: Tensor, x: Tensor) -> tuple[Tensor | None, Tensor]:
        b_grad = _solve_triangular(a.mT, grad, not upper, unit)
        if not needs[0]:
            return None, b_grad
        full = -b_grad @ x.mT
        return full.triu(int(unit)) if upper else full.tril(-int(unit)), b_grad

    out = _substitute(plan, a, b, upper, unit)
    plan.derive(rule, a, out if plan.needs[0] else None)
    return out


@with_common_keywords
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """X with A @ X = B, or X @ A = B if not `left`. Only one triangle of A is read."""
    if left:
        return _solve_triangular(A, B, upper, unitriangular)
    check_matrices("solve_triangular", B)
    return _solve_triangular(A.mT, B.mT, not upper, unitriangular).mT


@op()
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Any:
    solution = _solve_triangular(A.mT if transpose else A, input, upper != transpose, unitriangular)
    return _TriangularSolve((solution, A.expand(*solution.shape[:-2], -1, -1).clone()))


def _factor(a: Array) -> Array | None:
    try:
        factor = np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return None
    return None if np.isnan(factor[..., -1, -1]).any() else factor


def _factors_and_failures(a: Array, check: bool) -> tuple[Array, Array]:
    """For each matrix that has no factor, the order of its first leading minor that is not positive definite."""
    failures, factors = np.zeros(a.shape[:-2]), _factor(a) if a.size else a
    if factors is not None:
        return factors, failures
    factors = np.zeros_like(a)
    for index in np.ndindex(failures.shape):
        good, bad = 0, a.shape[-1] + 1
        while bad - good > 1:
            n = (good + bad) // 2
            if (factor := _factor(a[index][:n, :n])) is None:
                bad = failures[index] = n
            else:
                good, factors[index][:n, :n] = n, factor
        if check and failures[index]:
            raise np.linalg.LinAlgError(
                "The factorization could not be completed because the input is not positive-definite (the leading "
                f"minor of order {bad} is not positive-definite)"
            )
    return factors, failures


def _cholesky_gradient(needs: Needs, grad: Tensor, factor: Tensor) -> tuple[Tensor]:
    lower = (factor.mT @ grad).tril()
    half = _solve_triangular(factor.mT, (lower + lower.tril(-1).mT) * 0.5, True, False)
    return (_solve_triangular(factor.mT, half.mT, True, False),)


@primitive(settings=1)
def _cholesky(plan: Plan, a: Ref, check: bool) -> list[Ref]:
    check_matrices("cholesky", a, square=True)
    factor, failures = call_numpy(plan, lambda a: _factors_and_failures(a, check), [a], a.shape, a.shape[:-2])
    plan.derive(_cholesky_gradient, factor)
    return [factor, plan.copy(failures, dtypes.int32)]


@with_common_keywords
def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    factor, info = _cholesky(A.mT if upper else A, check_errors)
    return _CholeskyEx((factor.mT if upper else factor, info))


@op()
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The lower triangular L with L @ L.mT = input, or its transpose."""
    return _cholesky(input.mT, True)[0].mT if upper else _cholesky(input, True)[0]


@op()
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """X with A @ X = input, where input2 is the Cholesky factor of A."""
    return _cholesky_solve(input, input2.mT if upper else input2)


@primitive()
def _cholesky_solve(plan: Plan, b: Ref, lower: Ref) -> Ref:
    def rule(needs: Needs, grad: Tensor, lower: Tensor, x: Tensor) -> tuple[Tensor, Tensor | None]:
        b_grad = _cholesky_solve(grad, lower)
        if not needs[1]:
            return b_grad, None
        if x.shape[-1] < x.shape[-2]:  # few right-hand sides need no product of two square matrices
            return b_grad, cat([b_grad, x], -1) @ (-cat([x, b_grad], -1).mT @ lower)
        outer = -b_grad @ x.mT
        return b_grad, (outer + outer.mT) @ lower

    half = _substitute(plan, lower, b, False)
    out = _substitute(plan, lower.permute(*range(lower.ndim - 2), -1, -2), half, True)
    plan.derive(rule, lower, out if plan.needs[1] else None)
    return out


@op()
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    check_matrices("cholesky_inverse", input, square=True)
    return cholesky_solve(identity_like(input), input, upper)


@primitive()
def _solve(plan: Plan, a: Ref, b: Ref) -> Ref:
    def rule(needs: Needs, grad: Tensor, a: Tensor, x: Tensor) -> tuple[Tensor | None, Tensor]:
        b_grad = _solve(a.mT, grad)
        return -b_grad @ x.mT if needs[0] else None, b_grad

    check_matrices("solve", a, b, square=True)
    (out,) = call_numpy(plan, np.linalg.solve, [a, b], broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:])
    plan.derive(rule, a, out if plan.needs[0] else None)
    return out


def are_vectors(a: Tensor, b: Tensor) -> bool:
    """Whether a right-hand side is a vector, or one for each matrix."""
    return b.ndim == 1 or b.shape == a.shape[:-1]


@with_common_keywords
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """X with A @ X = B, or X @ A = B if not `left`."""
    if not are_vectors(A, B):
        return _solve(A, B) if left else _solve(A.mT, B.mT).mT
    if not left:
        raise RuntimeError(f"linalg.solve: left=False needs matrices, but B of shape {list(B.shape)} holds vectors")
    return _solve(A, B.unsqueeze(-1)).squeeze(-1)


def _inverse_or_nan(a: Array) -> Array:
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        return np.full_like(a, np.nan) if a.ndim == 2 else np.stack([_inverse_or_nan(part) for part in a])


@primitive(settings=1)
def _inv(plan: Plan, a: Ref, check: bool) -> Ref:
    check_matrices("inv", a, square=True)
    (out,) = call_numpy(plan, np.linalg.inv if check else _inverse_or_nan, [a], a.shape)
    plan.derive(lambda needs, grad, inverse: (-inverse.mT @ grad @ inverse.mT,), out)
    return out


@op()
def inverse(input: Tensor) -> Tensor:
    return _inv(input, True)


def _cofactor_matrices(a: Array) -> Array:
    cofactors = np.linalg.det(a)[..., None, None] * _inverse_or_nan(a).swapaxes(-2, -1)
    singular = np.isnan(cofactors).any((-2, -1)) & np.isfinite(a).all((-2, -1))
    if singular.any():
        u, values, vh = np.linalg.svd(finite(a[singular]))
        others = np.where(np.eye(a.shape[-1], dtype=bool), 1, values[:, None, :]).prod(-1)
        cofactors[singular] = np.linalg.det(u @ vh)[:, None, None] * (u * others[:, None, :]) @ vh
    return cofactors


@primitive()
def _cofactors(plan: Plan, a: Ref) -> Ref:
    """The determinant's gradient, which a singular matrix has too."""

    def rule(needs: Needs, grad: Tensor, a: Tensor, cofactors: Tensor) -> tuple[Tensor]:
        transposed = _inv(a, False).mT
        return ((grad * cofactors).sum((-2, -1), True) * transposed - cofactors @ grad.mT @ transposed,)

    (out,) = call_numpy(plan, _cofactor_matrices, [a], a.shape)
    plan.derive(rule, a, out)
    return out


@primitive()
def _det(plan: Plan, a: Ref) -> Ref:
    check_matrices("det", a, square=True)
    plan.derive(lambda needs, grad, a: (per_matrix(grad) * _cofactors(a),), a)
    return call_numpy(plan, np.linalg.det, [a], a.shape[:-2])[0]


@primitive()
def _slogdet(plan: Plan, a: Ref) -> list[Ref]:
    def rule(needs: Needs, grads: list[Tensor | None], a: Tensor) -> tuple[Tensor]:
        return (a.new_zeros(a.shape) if grads[1] is None else per_matrix(grads[1]) * _inv(a, False).mT,)

    check_matrices("slogdet", a, square=True)
    plan.derive(rule, a)
    return call_numpy(plan, np.linalg.slogdet, [a], a.shape[:-2], a.shape[:-2])


@op()
def det(input: Tensor) -> Tensor:
    return _det(input)


@op()
def slogdet(input: Tensor) -> Any:
    return _Slogdet(_slogdet(input))


@op()
def logdet(input: Tensor) -> Tensor:
    sign, magnitude = _slogdet(input)
    return magnitude + sign.detach().log()
