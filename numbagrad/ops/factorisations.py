"""The QR, singular value and symmetric eigenvalue decompositions, and what is computed from them."""

import math
from typing import Any

import numpy as np

from numbagrad.core import dtypes
from numbagrad.core.backward import is_differentiated
from numbagrad.core.graph import Needs
from numbagrad.core.layout import broadcast_shapes
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import primitive
from numbagrad.core.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ops.joining import cat
from numbagrad.ops.lapack import Array, call_numpy, check_matrices, finite, identity_like
from numbagrad.ops.registry import op, publish_as, with_common_keywords
from numbagrad.ops.return_types import named_result
from numbagrad.ops.solvers import are_vectors, solve_triangular

_QR, _Eigh = named_result("linalg_qr", "Q R"), named_result("linalg_eigh", "eigenvalues eigenvectors")
_SVD, _LegacySVD = named_result("linalg_svd", "U S Vh"), named_result("svd", "U S V")
_Lstsq = named_result("linalg_lstsq", "solution residuals rank singular_values")
Grads = list[Tensor | None]


def _or_zeros(grads: Grads, *results: Tensor) -> list[Tensor]:
    return [x.new_zeros(x.shape) if grad is None else grad for grad, x in zip(grads, results, strict=True)]


def _qr_gradient(needs: Needs, grads: Grads, q: Tensor, r: Tensor) -> tuple[Tensor]:
    k = r.shape[-2]
    if q.shape[-1] != k or k > r.shape[-1]:
        raise RuntimeError(
            "linalg.qr: only mode='reduced' is differentiable, or 'complete' with no more rows than columns"
        )
    q_grad, r_grad = _or_zeros(grads, q, r)
    # The columns past the square part are Q.mT times the input's.
    square, rest, rest_grad = r[..., :k], r[..., k:], r_grad[..., k:]
    q_grad = q_grad + q @ (rest @ rest_grad.mT) if rest.shape[-1] else q_grad
    lower = (square @ r_grad[..., :k].mT - q_grad.mT @ q).tril()
    gradient = solve_triangular(square.mT, q_grad + q @ (lower + lower.tril(-1).mT), upper=False, left=False)
    return (cat([gradient, q @ rest_grad], -1) if rest.shape[-1] else gradient,)


@primitive(settings=1)
def _qr(plan: Plan, a: Ref, mode: Any) -> list[Ref]:
    check_matrices("qr", a)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"qr received unrecognized mode '{mode}' but expected one of 'reduced', 'r' or 'complete'")
    *batch, m, n = a.shape
    k = m if mode == "complete" else min(m, n)
    if mode == "r":
        results = [plan.empty((0,), a.dtype), *call_numpy(plan, lambda a: np.linalg.qr(a, "r"), [a], (*batch, k, n))]
    else:
        results = call_numpy(plan, lambda a: np.linalg.qr(a, mode), [a], (*batch, m, k), (*batch, k, n))
    plan.derive(_qr_gradient, *results)
    return results


@with_common_keywords
def qr(A: Tensor, mode: str = "reduced") -> Any:
    return _QR(_qr(A, mode))


def _gaps(values: Tensor) -> Tensor:
    """values[j] - values[i], with 1 on the diagonal so that it can divide."""
    return values.unsqueeze(-2) - values.unsqueeze(-1) + identity_like(values)


def _eigh_gradient(needs: Needs, grads: Grads, values: Tensor, vectors: Tensor) -> tuple[Tensor]:
    values_grad, vectors_grad = _or_zeros(grads[:1], values)[0], grads[1]
    if vectors_grad is None:
        return ((vectors * values_grad.unsqueeze(-2)) @ vectors.mT,)
    turn = vectors.mT @ vectors_grad
    return (vectors @ ((turn - turn.mT) / (2 * _gaps(values)) + values_grad.diag_embed()) @ vectors.mT,)


@primitive(settings=2)
def _eigh(plan: Plan, a: Ref, triangle: Any, with_vectors: bool) -> list[Ref]:
    check_matrices("eigh", a, square=True)
    if triangle not in ("L", "U", "l", "u"):
        raise RuntimeError(f"Expected UPLO argument to be 'L' or 'U', but got {triangle}")
    if not with_vectors:
        return call_numpy(plan, lambda a: np.linalg.eigvalsh(a, triangle), [a], a.shape[:-1])
    results = call_numpy(plan, lambda a: np.linalg.eigh(a, triangle), [a], a.shape[:-1], a.shape)
    plan.derive(_eigh_gradient, *results)
    return results


@with_common_keywords
def eigh(A: Tensor, UPLO: str = "L") -> Any:
    """A symmetric matrix's eigenvalues in ascending order, and its eigenvectors as columns."""
    return _Eigh(_eigh(A, UPLO, True))


@with_common_keywords
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    return _eigh(A, UPLO, is_differentiated(A))[0]


def _svd_gradient(needs: Needs, grads: Grads, u: Tensor, s: Tensor, vh: Tensor) -> tuple[Tensor]:
    (u_grad, s_grad, vh_grad), k = _or_zeros(grads, u, s, vh), s.shape[-1]
    u, u_grad, vh, vh_grad = u[..., :k], u_grad[..., :k], vh[..., :k, :], vh_grad[..., :k, :]
    row, column = s.unsqueeze(-2), s.unsqueeze(-1)
    if grads[0] is None and grads[2] is None:
        return ((u * s_grad.unsqueeze(-2)) @ vh,)
    left, right = u.mT @ u_grad, vh @ vh_grad.mT
    turns = ((left - left.mT) * row + column * (right - right.mT)) / _gaps(s * s)
    gradient = u @ (turns + s_grad.diag_embed()) @ vh
    # The parts of the gradients that lie outside the span of the singular vectors.
    if u.shape[-2] > k and grads[0] is not None:
        gradient = gradient + ((u_grad - u @ left) / row) @ vh
    if vh.shape[-1] > k and grads[2] is not None:
        gradient = gradient + u @ ((vh_grad - right.mT @ vh) / column)
    return (gradient,)


@primitive(settings=2)
def _svd(plan: Plan, a: Ref, full: bool, with_vectors: bool) -> list[Ref]:
    check_matrices("svd", a)
    (*batch, m, n), k = a.shape, min(a.shape[-2:])
    if not with_vectors:
        return call_numpy(plan, lambda a: np.linalg.svd(finite(a), compute_uv=False), [a], (*batch, k))
    shapes = (*batch, m, m if full else k), (*batch, k), (*batch, n if full else k, n)
    results = call_numpy(plan, lambda a: np.linalg.svd(finite(a), full), [a], *shapes)
    plan.derive(_svd_gradient, *results)
    return results


def _refuse_driver(driver: str | None) -> None:
    if driver is not None:
        raise RuntimeError(f"linalg.svd: driver={driver!r} is only supported on CUDA inputs")


@with_common_keywords
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> Any:
    _refuse_driver(driver)
    return _SVD(_svd(A, full_matrices, True))


@with_common_keywords
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    _refuse_driver(driver)
    return _svd(A, False, True)[1] if is_differentiated(A) else _svd(A, False, False)[0]


def _legacy_svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> Any:
    if not compute_uv:
        u, v = (input.new_zeros(*input.shape[:-2], n, n) for n in input.shape[-2:])
        return _LegacySVD((u, svdvals(input), v))
    u, s, vh = _svd(input, not some, True)
    return _LegacySVD((u, s, vh.mT))


publish_as("svd", with_common_keywords(_legacy_svd))
publish_as("qr", with_common_keywords(lambda input, some=True: qr(input, "reduced" if some else "complete")))


def _tolerances(a: Tensor, atol: Any, rtol: Any) -> list[Tensor]:
    """Singular values up to the greater of atol, and rtol times the largest, count as zero."""
    absolute = a.new_tensor(0.0 if atol is None else atol, dtype=dtypes.float64)
    if rtol is not None:
        return [absolute, absolute.new_tensor(rtol)]
    usual = float(np.finfo(a.dtype.numpy).eps) * max(a.shape[-2:])
    return [absolute, absolute.new_full(absolute.shape, usual).masked_fill(absolute > 0, 0.0)]


def _pseudo_inverse(a: Array, atol: Array, rtol: Array, hermitian: bool) -> Array:
    u, s, vh = np.linalg.svd(finite(a), False, hermitian=hermitian)
    kept = s > np.maximum(atol[..., None], rtol[..., None] * s[..., :1])
    return (u * np.where(kept, 1 / s, 0)[..., None, :] @ vh).swapaxes(-2, -1)


def _pinv_gradient(needs: Needs, grad: Tensor, a: Tensor, p: Tensor) -> tuple[Tensor]:
    if a.shape[-2] > a.shape[-1]:  # so that the square products are the small ones
        return (_pinv_gradient(needs, grad.mT, a.mT, p.mT)[0].mT,)
    inner, across = grad.mT @ p, p.mT @ p @ grad.mT
    return ((inner - a @ p @ inner - inner.mT) @ p.mT + across - across @ p @ a,)


@primitive(settings=1)
def _pinv(plan: Plan, a: Ref, atol: Ref, rtol: Ref, hermitian: bool) -> Ref:
    *batch, m, n = a.shape
    (out,) = call_numpy(plan, lambda *arrays: _pseudo_inverse(*arrays, hermitian), [a, atol, rtol], (*batch, n, m))  # type: ignore[call-arg]
    plan.derive(_pinv_gradient, a, out)
    return out


@with_common_keywords
def pinv(A: Tensor, rcond: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None) -> Tensor:
    """The Moore-Penrose inverse."""
    check_matrices("pinv", A, square=hermitian)
    return _pinv(A, *_tolerances(A, atol, rtol if rcond is None else rcond), hermitian)


@op()
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    return pinv(input, rcond)


@with_common_keywords
def matrix_rank(A: Tensor, tol: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None) -> Tensor:
    check_matrices("matrix_rank", A, square=hermitian)
    values = eigvalsh(A.detach()).abs() if hermitian else svdvals(A.detach())
    absolute, relative = _tolerances(A, atol, rtol) if tol is None else _tolerances(A, tol, 0.0)
    largest = values.amax(-1) if values.shape[-1] else values.sum(-1)
    return (values > absolute.maximum(relative * largest).unsqueeze(-1)).sum(-1)


@with_common_keywords
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Any:
    """The X of least norm that minimises |A @ X - B|. The driver only chooses which other results are filled in."""
    driver, vectors = (driver or "gelsy").lower(), are_vectors(A, B)
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"linalg.lstsq: driver should be one of gels, gelsy, gelsd and gelss, but is {driver!r}")
    b = B.unsqueeze(-1) if vectors else B
    check_matrices("lstsq", A, b)
    batch, (m, n), nothing = broadcast_shapes(A.shape[:-2], b.shape[:-2]), A.shape[-2:], A.new_empty(0)
    solution = pinv(A, 0.0 if driver == "gels" else rcond) @ b
    rank = nothing.long() if driver == "gels" else matrix_rank(A, rtol=rcond).expand(batch).clone()
    values = svdvals(A.detach()).expand(*batch, -1).clone() if driver in ("gelsd", "gelss") else nothing
    determined = m > n and driver != "gelsy" and math.prod(batch) and bool((rank == n).all())
    residuals = (A @ solution - b).square().sum(-2) if determined else nothing
    return _Lstsq((solution.squeeze(-1) if vectors else solution, residuals, rank, values))
