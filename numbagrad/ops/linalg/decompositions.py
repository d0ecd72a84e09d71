"""The QR, singular value and symmetric eigenvalue decompositions."""

import functools

import numpy as np

from numbagrad.core.backward import is_differentiated
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import conjugating, primitive, reverse_of
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, imag, require
from numbagrad.ops.elementwise.pointwise import pointwise
from numbagrad.ops.linalg import lapack
from numbagrad.ops.linalg.lapack import by_columns, check_matrices, identity_like
from numbagrad.ops.linalg.matmul import multiply, transposed
from numbagrad.ops.linalg.qr import Reflections
from numbagrad.ops.linalg.solvers import solve, solve_triangular
from numbagrad.ops.registry import publish_as, with_common_keywords
from numbagrad.ops.shape.concatenate import cat
from numbagrad.return_types import QR, SVD, Eigenpairs, LegacySVD, named_result

_QR, _Eigh = named_result("linalg_qr", QR), named_result("linalg_eigh", Eigenpairs)
_Eig = named_result("linalg_eig", Eigenpairs)
_SVD, _LegacySVD = named_result("linalg_svd", SVD), named_result("svd", LegacySVD)
Grads = list[Tensor | None]


def _or_zeros(grads: Grads, *results: Tensor) -> list[Tensor]:
    return [x.new_zeros(x.shape) if grad is None else grad for grad, x in zip(grads, results, strict=True)]


@primitive(settings=1)
def _qr(plan: Plan, a: Ref, mode: str) -> list[Ref]:
    check_matrices("qr", a)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"linalg.qr: mode must be 'reduced', 'complete' or 'r', but is {mode!r}")
    (*batch, m, n), k = a.shape, a.shape[-2] if mode == "complete" else min(a.shape[-2:])
    if a.dtype.is_complex:
        q, r = (by_columns(plan, (*batch, *shape), a.dtype) for shape in ((m, k), (k, n)))
        lapack.by_numpy(plan, functools.partial(np.linalg.qr, mode="complete" if k == m else "reduced"), a, q, r)
        results = [plan.empty((0,), a.dtype) if mode == "r" else q, r]
    else:
        reflections = Reflections(plan, a)
        results = [plan.empty((0,), a.dtype) if mode == "r" else reflections.q(k), reflections.r(k)]
    plan.save(*results)
    return results


@reverse_of(_qr)
@conjugating
def _qr_reverse(needs: Needs, grads: Grads, q: Tensor, r: Tensor) -> Gradients:
    k = r.shape[-2]
    if q.shape[-1] != k or k > r.shape[-1]:
        raise RuntimeError(
            "linalg.qr: only mode='reduced' is differentiable, or 'complete' with no more rows than columns"
        )
    q_grad, r_grad = _or_zeros(grads, q, r)
    if r.shape[-1] == k:
        return (_tall_qr_gradient(q_grad, r_grad, q, r),)
    rest, rest_grad = r[..., k:], r_grad[..., k:]  # the columns past the square part are Q.mH times the input's
    square = _tall_qr_gradient(q_grad + q @ (rest @ rest_grad.mH), r_grad[..., :k], q, r[..., :k])
    return (cat([square, q @ rest_grad], -1),)


def _tall_qr_gradient(q_grad: Tensor, r_grad: Tensor, q: Tensor, r: Tensor) -> Tensor:
    """For a matrix with no more columns than rows, whose R is square."""
    return solve_triangular(r.mH, q_grad + q @ lapack.mirrored(r @ r_grad.mH - q_grad.mH @ q), upper=False, left=False)


@with_common_keywords
def qr(A: Tensor, mode: str = "reduced") -> QR:
    """(Q, R) with A = Q @ R, where Q has orthonormal columns and R is upper triangular.

    For A of (..., m, n) and k = min(m, n), "reduced" gives (..., m, k) and (..., k, n), and "complete" gives
    (..., m, m) and (..., m, n). "r" gives the reduced R and an empty Q. Neither that nor the complete form of a tall
    matrix has a gradient.
    """
    return _QR(_qr(A, mode))


def _gaps(values: Tensor) -> Tensor:
    """values[j] - values[i], with 1 on the diagonal so that it can divide."""
    return values.unsqueeze(-2) - values.unsqueeze(-1) + identity_like(values)


@pointwise(name="linalg")
def _is_phase_free(z: Expr) -> Expr:
    message = "complex eigenvectors and singular vectors have arbitrary phases, but the loss depends on them"
    return require(~(abs(imag(z)) > 1e-2), imag(z), RuntimeError, message)


def _check_phase(turn: Tensor) -> None:
    if turn.dtype.is_complex:
        _is_phase_free.call(turn.detach().diagonal(0, -2, -1))


@primitive(settings=1)
def _eig(plan: Plan, a: Ref, with_vectors: bool) -> list[Ref]:
    check_matrices("eig", a, square=True)
    values, vectors = plan.empty(a.shape[:-1], a.dtype.to_complex()), by_columns(plan, a.shape, a.dtype.to_complex())
    if not with_vectors:
        return lapack.by_numpy(plan, lambda a: [np.linalg.eigvals(a)], a, values)
    plan.save(values, vectors)
    return lapack.by_numpy(plan, np.linalg.eig, a, values, vectors)


@reverse_of(_eig)
@conjugating
def _eig_reverse(needs: Needs, grads: Grads, values: Tensor, vectors: Tensor) -> Gradients:
    middle, adjoint = _or_zeros(grads[:1], values)[0].diag_embed(), vectors.mH
    if grads[1] is not None:
        _check_phase(turn := adjoint @ grads[1])
        stretch = turn.diagonal(0, -2, -1).real.unsqueeze(-2)  # which the vectors' unit length undoes
        middle = middle + (turn - adjoint @ (vectors * stretch)) * (1 - identity_like(values)) / _gaps(values.conj())
    return (solve(adjoint, middle @ adjoint),)


@with_common_keywords
def eig(A: Tensor) -> Eigenpairs:
    """(eigenvalues, eigenvectors) of square matrices, always complex, in no set order. The vectors are unit columns."""
    return _Eig(_eig(A, True))


@with_common_keywords
def eigvals(A: Tensor) -> Tensor:
    """The eigenvalues of square matrices, always complex, in no set order.

    >>> numbagrad.linalg.eigvals(numbagrad.tensor([[0.0, -1.0], [1.0, 0.0]]))
    tensor([0.+1.j, 0.-1.j])
    """
    return _eig(A, is_differentiated(A))[0]


@primitive(settings=2)
def _eigh(plan: Plan, a: Ref, triangle: str, with_vectors: bool) -> list[Ref]:
    check_matrices("eigh", a, square=True)
    if triangle not in ("L", "U", "l", "u"):
        raise RuntimeError(f"linalg.eigh: UPLO names the triangle to read, 'L' or 'U', but is {triangle!r}")
    results = lapack.eigh(plan, a, triangle in "Uu", with_vectors)
    plan.save(*results)
    return results


@reverse_of(_eigh)
@conjugating
def _eigh_reverse(needs: Needs, grads: Grads, values: Tensor, vectors: Tensor) -> Gradients:
    values_grad, vectors_grad = _or_zeros(grads[:1], values)[0], grads[1]
    if vectors_grad is None:
        return ((vectors * values_grad.unsqueeze(-2)) @ vectors.mH,)
    turn = vectors.mH @ vectors_grad
    _check_phase(turn)
    return (vectors @ ((turn - turn.mH) / (2 * _gaps(values)) + values_grad.diag_embed()) @ vectors.mH,)


@with_common_keywords
def eigh(A: Tensor, UPLO: str = "L") -> Eigenpairs:
    """(eigenvalues, eigenvectors) of symmetric matrices: the values in ascending order, and the vectors as columns.

    Only the lower triangle is read, or the upper if `UPLO` is "U". Each vector's sign is arbitrary, and the gradient
    through the vectors is not finite where two values are equal.
    """
    return _Eigh(_eigh(A, UPLO, True))


@with_common_keywords
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of symmetric matrices, in ascending order. `UPLO` names the triangle that is read.

    >>> numbagrad.linalg.eigvalsh(numbagrad.tensor([[2.0, 1.0], [1.0, 2.0]]))
    tensor([1., 3.])
    """
    return _eigh(A, UPLO, is_differentiated(A))[0]


def _svd_through_qr(plan: Plan, a: Ref, with_vectors: bool) -> list[Ref]:
    """The SVD of a long matrix, from that of its R. LAPACK starts with the same step, but takes three times as long."""
    tall, k = a.shape[-2] > a.shape[-1], min(a.shape[-2:])
    reflections = Reflections(plan, a if tall else transposed(a))
    triangle = reflections.r(k)
    results = lapack.svd(plan, triangle if tall else transposed(triangle), False, with_vectors)
    if with_vectors and tall:
        results[0] = transposed(multiply(plan, transposed(results[0]), transposed(reflections.q(k))))
    elif with_vectors:
        results[2] = transposed(multiply(plan, reflections.q(k), transposed(results[2])))
    return results


@primitive(settings=2)
def _svd(plan: Plan, a: Ref, full: bool, with_vectors: bool) -> list[Ref]:
    check_matrices("svd", a)
    short, long = sorted(a.shape[-2:])
    if long >= max(2 * short, 64) and a.numel and not full and not a.dtype.is_complex:
        results = _svd_through_qr(plan, a, with_vectors)
    else:
        results = lapack.svd(plan, a, full, with_vectors)
    plan.save(*results)
    return results


@reverse_of(_svd)
@conjugating
def _svd_reverse(needs: Needs, grads: Grads, u: Tensor, s: Tensor, vh: Tensor) -> Gradients:
    k = s.shape[-1]
    if u.shape[-1] != vh.shape[-2]:  # full matrices, whose extra vectors are arbitrary
        u_grad, s_grad, vh_grad = _or_zeros(grads, u, s, vh)
        cut = [u_grad[..., :k], s_grad, vh_grad[..., :k, :]]
        grads = [None if whole is None else part for whole, part in zip(grads, cut, strict=True)]
        u, vh = u[..., :k], vh[..., :k, :]
    if grads[0] is None and grads[2] is None:
        return ((u * _or_zeros(grads[1:2], s)[0].unsqueeze(-2)) @ vh,)
    (u_grad, s_grad, vh_grad), row, column = _or_zeros(grads, u, s, vh), s.unsqueeze(-2), s.unsqueeze(-1)
    left, right = u.mH @ u_grad, vh @ vh_grad.mH
    _check_phase(left + right)
    turns = ((left - left.mH) * row + column * (right - right.mH)) / _gaps(s * s)
    if u.dtype.is_complex:  # the phase of each pair of vectors
        s_grad = s_grad + 1j * left.diagonal(0, -2, -1).imag / s
    gradient = u @ (turns + s_grad.diag_embed()) @ vh
    # The parts of the gradients that lie outside the span of the singular vectors.
    if u.shape[-2] > k and grads[0] is not None:
        gradient = gradient + ((u_grad - u @ left) / row) @ vh
    if vh.shape[-1] > k and grads[2] is not None:
        gradient = gradient + u @ ((vh_grad - right.mH @ vh) / column)
    return (gradient,)


def _refuse_driver(driver: str | None) -> None:
    if driver is not None:
        raise RuntimeError(f"linalg.svd: a driver chooses among GPU routines, so it must be None, but is {driver!r}")


@with_common_keywords
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SVD:
    """(U, S, Vh) with A = U @ diag(S) @ Vh, where the singular values S are in descending order.

    For A of (..., m, n) and k = min(m, n), the shapes are (..., m, k), (..., k) and (..., k, n). `full_matrices`
    extends U and Vh to square matrices, whose extra vectors pass no gradient. `driver` must be None.
    """
    _refuse_driver(driver)
    return _SVD(_svd(A, full_matrices, True))


@with_common_keywords
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The min(m, n) singular values of each matrix of (..., m, n), in descending order. `driver` must be None."""
    _refuse_driver(driver)
    return _svd(A, False, True)[1] if is_differentiated(A) else _svd(A, False, False)[0]


def _legacy_svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> LegacySVD:
    """(U, S, V) with input = U @ diag(S) @ V.mH. Unlike `linalg.svd` it gives V, and by default the reduced form.

    If not `some`, U and V are square. If not `compute_uv`, they are square and hold zeros.
    """
    if not compute_uv:
        u, v = (input.new_zeros(*input.shape[:-2], n, n) for n in input.shape[-2:])
        return _LegacySVD((u, svdvals(input), v))
    u, s, vh = _svd(input, not some, True)
    return _LegacySVD((u, s, vh.mH))


def _legacy_qr(input: Tensor, some: bool = True) -> QR:
    """`linalg.qr` in its "reduced" mode or, if not `some`, its "complete" one."""
    return qr(input, "reduced" if some else "complete")


publish_as("svd", with_common_keywords(_legacy_svd))
publish_as("qr", with_common_keywords(_legacy_qr))
