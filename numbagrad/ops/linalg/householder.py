"""QR in LAPACK's packed form, as a product of Householder reflections."""

import numpy as np

from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ops.creation.factories import eye
from numbagrad.ops.linalg.lapack import Array, by_columns, by_numpy, check_matrices
from numbagrad.ops.linalg.triangular import solved_triangular
from numbagrad.ops.registry import op, publish_as, with_common_keywords
from numbagrad.return_types import Reflectors, named_result

_Geqrf = named_result("geqrf", Reflectors)


def _raw_qr(a: Array) -> tuple[Array, Array]:
    packed, tau = np.linalg.qr(a, "raw")
    return packed.mT, tau


@primitive()
def _geqrf(plan: Plan, a: Ref) -> list[Ref]:
    check_matrices("geqrf", a)
    tau = plan.empty((*a.shape[:-2], min(a.shape[-2:])), a.dtype)
    return by_numpy(plan, _raw_qr, a, by_columns(plan, a.shape, a.dtype), tau)


@op()
def geqrf(input: Tensor) -> Reflectors:
    """(a, tau): R, with the reflections that make up Q below its diagonal, and their scales. It has no derivative."""
    return _Geqrf(_geqrf(input))


def _reflected(name: str, packed: Tensor, tau: Tensor, x: Tensor, adjoint: bool) -> Tensor:
    """Q @ x, or Q.mH @ x. All the reflections together are I - V @ T @ V.mH, for a triangular T."""
    check_matrices(name, packed, x)
    if tau.dtype is not packed.dtype or tau.shape[:-1] != packed.shape[:-2] or tau.ndim != packed.ndim - 1:
        raise RuntimeError(f"{name}: a tau of {tau._layout} does not fit reflections of {packed._layout}")
    if (k := tau.shape[-1]) > min(packed.shape[-2:]):
        raise RuntimeError(f"{name}: tau has {k} scales, but there are only {min(packed.shape[-2:])} reflections")
    v = packed[..., :k].tril(-1) + eye(packed.shape[-2], k, dtype=packed.dtype)
    t = solved_triangular(tau.unsqueeze(-1) * (v.mH @ v), tau.diag_embed(), True, True)
    return x - v @ ((t.mH if adjoint else t) @ (v.mH @ x))


@with_common_keywords
def householder_product(A: Tensor, tau: Tensor) -> Tensor:
    """The first columns of Q, as many as A has, from what `geqrf` returns."""
    check_matrices("householder_product", A)
    if A.shape[-2] < A.shape[-1]:
        raise RuntimeError(f"linalg.householder_product: A of shape {list(A.shape)} has more columns than rows")
    return _reflected("householder_product", A, tau, eye(A.shape[-2], A.shape[-1], dtype=A.dtype), False)


@op()
def ormqr(input: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """Q @ other, or other @ Q if not `left`, for the Q of what `geqrf` returns. With `transpose` it is Q.mH."""
    if other.ndim < 2 or other.shape[:-2] != input.shape[:-2]:
        raise RuntimeError(f"ormqr: other of shape {list(other.shape)} is not a batch like {list(input.shape)}")
    if left:
        return _reflected("ormqr", input, tau, other, transpose)
    return _reflected("ormqr", input, tau, other.mH, not transpose).mH


publish_as("orgqr", householder_product)
