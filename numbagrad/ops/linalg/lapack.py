"""What the linear algebra shares: its checks, its error, and steps that call NumPy's LAPACK."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.linalg import _umath_linalg  # `np.linalg` would convert float32 to float64, and take twice as long
from numpy.typing import NDArray

from numbagrad.core import dtypes
from numbagrad.core.layout import Shape
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, require
from numbagrad.ops.creation.factories import fill_identity
from numbagrad.ops.linalg.matmul import transposed

Array: TypeAlias = NDArray[Any]
# LAPACK's iterations may never end on a NaN or an infinity.
_NOT_FINITE = "linalg.svd: failed to converge, because the matrix has non-finite elements (NaN or infinity)"


class LinAlgError(RuntimeError):
    """A matrix is singular or not positive definite, or a factorisation did not converge."""


def check_matrices(name: str, a: Ref | Tensor, *others: Ref | Tensor, square: bool = False) -> None:
    """Require batches of matrices in float32 or float64. `others` are right-hand sides, with as many rows as `a`."""
    if min(x.ndim for x in (a, *others)) < 2 or (square and a.shape[-1] != a.shape[-2]):
        kind, shapes = "square matrices" if square else "matrices", [list(x.shape) for x in (a, *others)]
        raise RuntimeError(f"linalg.{name}: expected batches of {kind}, with at least 2 dimensions, but got {shapes}")
    if a.dtype.to_real() not in (dtypes.float32, dtypes.float64) or any(x.dtype is not a.dtype for x in others):
        found = " and ".join(str(x.dtype) for x in (a, *others))
        raise RuntimeError(
            f"linalg.{name}: expected tensors of one dtype, float32, float64 or complex, but got {found}"
        )
    for b in others:
        if b.shape[-2] != a.shape[-2]:
            raise RuntimeError(f"linalg.{name}: A {list(a.shape)} and B {list(b.shape)} need equally many rows")


def by_columns(plan: Plan, shape: Shape, dtype: dtypes.dtype) -> Ref:
    """New matrices whose columns are contiguous, as LAPACK's are."""
    return transposed(plan.empty((*shape[:-2], shape[-1], shape[-2]), dtype))


@np.errstate(all="ignore", invalid="raise")  # which is how NumPy's routines report a failure
def _run(routine: np.ufunc, a: Array, *results: Array) -> Any:
    try:
        return routine(a, *results)
    except FloatingPointError:
        message = f"LAPACK failed to converge on an input of shape {list(a.shape)}"
    raise LinAlgError(message)


def eigh(plan: Plan, a: Ref, upper: bool, vectors: bool) -> list[Ref]:
    """The eigenvalues, and the eigenvectors if they are wanted."""
    results = [
        plan.empty(a.shape[:-1], a.dtype.to_real()),
        *[by_columns(plan, a.shape, a.dtype) for _ in range(vectors)],
    ]
    routine = getattr(_umath_linalg, ("eigh_" if vectors else "eigvalsh_") + ("up" if upper else "lo"))
    if a.numel:
        plan.callback(functools.partial(_run, routine), [a], results)
    return results


def _finite(x: Expr) -> Expr:
    return require(abs(x) < math.inf, x, LinAlgError, _NOT_FINITE)


def svd(plan: Plan, a: Ref, full: bool, vectors: bool) -> list[Ref]:
    """U, S and Vh, or S alone."""
    (*batch, m, n), k = a.shape, min(a.shape[-2:])
    results, routine = [plan.empty((*batch, k), a.dtype.to_real())], _umath_linalg.svd
    if vectors:
        u, vh = (
            by_columns(plan, (*batch, *shape), a.dtype) for shape in ([(m, m), (n, n)] if full else [(m, k), (k, n)])
        )
        results, routine = [u, *results, vh], _umath_linalg.svd_f if full else _umath_linalg.svd_s
    if a.numel:
        checked = plan.loop(by_columns(plan, a.shape, a.dtype), _finite, a)
        plan.callback(functools.partial(_run, routine), [checked], results)
    elif vectors:
        fill_identity(plan, u)
        fill_identity(plan, vh)
    return results


def svd_of_array(a: Array) -> tuple[Array, Array, Array]:
    """The reduced decomposition, for use inside a callback."""
    if not np.isfinite(a).all():
        raise LinAlgError(_NOT_FINITE)
    return _run(_umath_linalg.svd_s, a)


def _fill(function: Callable[[Array], Sequence[Array]], a: Array, *results: Array) -> None:
    try:
        found = function(a)
    except np.linalg.LinAlgError as error:
        raise LinAlgError(f"linalg: {error}") from None
    for result, values in zip(results, found, strict=True):
        result[...] = values


def by_numpy(plan: Plan, function: Callable[[Array], Sequence[Array]], a: Ref, *results: Ref) -> list[Ref]:
    """Fill the results with what a function of `numpy.linalg` returns."""
    if any(result.numel for result in results):
        plan.callback(functools.partial(_fill, function), [a], results)
    return list(results)


def mirrored(x: Tensor) -> Tensor:
    """The Hermitian matrices that have the lower triangles of these."""
    if not x.dtype.is_complex:
        return (lower := x.tril()) + lower.tril(-1).mT
    return (below := x.tril(-1)) + below.mH + x.diagonal(0, -2, -1).real.diag_embed()


def identity_like(a: Tensor, n: int | None = None) -> Tensor:
    """One identity matrix in the dtype of `a`, of size `n` or that of its last axis."""
    return a.new_ones(a.shape[-1] if n is None else n).diag_embed()


def per_matrix(x: Tensor) -> Tensor:
    """One number for each matrix, in a shape that broadcasts over the matrices."""
    return x.reshape(*x.shape, 1, 1)
