"""Steps for planners: triangular solves, and the Cholesky and LU factorisations.

NumPy has no triangular solve, keeps its LU to itself, and computes in float64 on threads that compete with ours.
"""

import math
from typing import NamedTuple

from numbagrad.core import dtypes
from numbagrad.core.layout import Shape, broadcast_shapes
from numbagrad.core.plans.code import Code
from numbagrad.core.plans.loop import Index
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.product import gemm_arguments, product_work
from numbagrad.core.plans.steps import Error, Ref, Scratch
from numbagrad.ir.expr import conj, where
from numbagrad.kernels.gemm import blocking
from numbagrad.ops.indexing import moves
from numbagrad.ops.linalg.lapack import LinAlgError, check_matrices
from numbagrad.ops.linalg.matmul import transposed
from numbagrad.ops.shape.views import reshaped
from numbagrad.runtime import host
from numbagrad.runtime.jit.kernel import Kernel

_SOLVE, _SPLIT, _JOIN = (
    Kernel("linalg.triangular.solve"),
    Kernel("linalg.cholesky_lu.split"),
    Kernel("linalg.cholesky_lu.join"),
)
_CHOLESKY = Kernel("linalg.cholesky_lu.cholesky_diagonal"), Kernel("linalg.cholesky_lu.cholesky_update")
_LU, _LU_FINISH = (
    (Kernel("linalg.cholesky_lu.lu_diagonal"), Kernel("linalg.cholesky_lu.lu_update")),
    Kernel("linalg.cholesky_lu.lu_finish"),
)
_LU_TINY, _TINY = Kernel("linalg.cholesky_lu.lu_tiny"), 4


_UNBLOCKED = {name: Kernel(f"linalg.unblocked.{name}") for name in ("lu", "substitute", "cholesky")}


def _unblocked(
    plan: Plan, name: str, a: Ref, *arguments: object, writes: list[Ref], error: Error | None = None
) -> None:
    items, work = math.prod(a.shape[:-2]), writes[0].numel * (2 + 0.3 * a.shape[-1])
    plan.launch(_UNBLOCKED[name], a, *arguments, writes=writes, items=items, work=work, error=error, takes_complex=True)


def _substitute_complex(plan: Plan, lower: Ref | None, upper: Ref | None, x: Ref, unit: tuple[bool, bool]) -> Ref:
    for is_upper, triangle in enumerate((lower, upper)):
        if triangle:
            whole = plan.contiguous(triangle.expand(x.shape[:-2] + triangle.shape[-2:]))
            _unblocked(plan, "substitute", whole, x, *x.shape[-2:], is_upper, unit[is_upper], writes=[x])
    return x


def _stacked(plan: Plan, x: Ref, batch: Shape, axes: int = 2) -> tuple[Ref | int, ...]:
    x = reshaped(plan, x.expand(batch + x.shape[-axes:]), (math.prod(batch), *x.shape[-axes:]))
    return x, *x.strides


class _Substitution(NamedTuple):
    work: tuple[Code, Scratch]
    x: Scratch
    n: int
    columns: int
    panel: int
    first: int
    last: int
    unit: tuple[bool, bool]
    picks: bool  # whether the permutation chooses the rows of B that are read
    places: bool  # whether it chooses the rows of X that are written


def _substitute(
    plan: Plan, lower: Ref | None, upper: Ref | None, b: Ref, unit: tuple[bool, bool], order: Ref | None = None
) -> Ref:
    """Solve with either triangle, or with one and then the other, which are the same matrix or its transpose.

    `order` goes with the triangle that has a unit diagonal: it picks the rows of B if lower, and places X's if upper.
    """
    a = lower or upper
    assert a is not None
    check_matrices(plan.name, a, b, square=True)
    batch, (n, columns) = broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.shape[-2:]
    out, count, panel = plan.empty((*batch, n, columns), a.dtype), math.prod(batch), _panel(a.dtype)
    if not out.numel:
        return out
    if a.dtype.is_complex and not order:
        return _substitute_complex(plan, lower, upper, plan.assign(out, b), unit)
    if order and a.dtype.is_complex:
        route = moves.Route((*out.strides[:-2], 0, 1), order.with_ones((*order.shape, 1)), columns, n)
        x = plan.assign(plan.empty(out.shape, a.dtype), b)
        if unit[0]:
            return _substitute_complex(plan, lower, upper, moves.read(plan, out, x, route), unit)
        moves.write(plan, out, route, _substitute_complex(plan, lower, upper, x, unit), "set")
        return out
    matrices, step, row, column = _stacked(plan, a, batch)
    strides = ((row, column), (column, row)) if upper and upper != a else ((row, row), (column, column))
    b = b if b.strides[-1] == 1 or columns == 1 else plan.copy(b)
    rows = _stacked(plan, order, batch, 1)[:2] if order else (plan.empty((1,), dtypes.int64), 0)
    first, last, picks, places = int(not lower), int(bool(upper)), bool(order) and unit[0], bool(order) and unit[1]
    job = _Substitution(
        gemm_arguments(a.dtype), Scratch(a.dtype, n * panel), n, columns, panel, first, last, unit, picks, places
    )
    work = (last - first + 1) * count * (20 + 3 * n + product_work(n * (n + 100) // 2 * max(columns, 16), a.dtype))
    arguments = job, (matrices, step, *strides), _stacked(plan, b, batch), rows, out
    plan.launch(_SOLVE, *arguments, writes=[out], items=count * -(-columns // panel), work=work)
    return out


def substitute(plan: Plan, a: Ref, b: Ref, upper: bool, unit: bool = False) -> Ref:
    """Solve a triangular system."""
    return _substitute(plan, None if upper else a, a if upper else None, b, (unit, unit))


def cholesky_substitute(plan: Plan, lower: Ref, b: Ref) -> Ref:
    """Solve L @ L.mH @ X = B."""
    check_matrices(plan.name, lower, b, square=True)
    conjugate = plan.loop(plan.empty(lower.shape, lower.dtype), conj, lower) if lower.dtype.is_complex else lower
    return _substitute(plan, lower, transposed(conjugate), b, (False, False))


def _panel(dtype: dtypes.dtype) -> int:
    return blocking.PANEL_BYTES // dtype.itemsize


class _Stack(NamedTuple):
    panels: Ref
    n: int
    width: int
    count: int  # type: ignore[assignment]  # of the panels in a matrix
    failures: Ref
    checked: bool
    work: tuple[Code, Scratch]


class _Elimination:
    """A factorisation in progress, on a copy of each matrix that is cut into panels of columns."""

    def __init__(self, plan: Plan, a: Ref, triangle: bool, checked: bool) -> None:
        batch, n, lanes = a.shape[:-2], a.shape[-1], host.VECTOR_BYTES // a.dtype.itemsize
        width = min(_panel(a.dtype), -(-max(n, 1) // lanes) * lanes)
        count, failures = -(-n // width), plan.full(batch, 0, dtypes.int32)
        panels = plan.empty((*batch, count, n, width), a.dtype)
        self.plan, self.a, self.matrices = plan, a, math.prod(batch) if n else 0
        self.stack = _Stack(panels, n, width, count, failures, checked, gemm_arguments(a.dtype))
        self._copy(_SPLIT, panels, _stacked(plan, transposed(a) if triangle else a, batch), triangle)

    def _copy(self, kernel: Kernel, target: Ref, *arguments: object) -> None:
        items, work = self.matrices * self.stack.count, 0.3 * self.stack.panels.numel
        self.plan.launch(kernel, self.stack, *arguments, writes=[target], items=items, work=work)

    def factor(self, kernels: tuple[Kernel, Kernel], error: Error, *extra: Ref) -> None:
        stack, writes = self.stack, [self.stack.panels, self.stack.failures, *extra]
        work = self.matrices * stack.n * (10 + product_work(stack.width**2 // 2, self.a.dtype))
        for step in range(stack.count):
            for kernel, panels in zip(kernels, (1, stack.count - step - 1), strict=True):
                items = self.matrices * panels
                self.plan.launch(
                    kernel, stack, step, *extra, writes=writes, items=items, work=work * panels, error=error
                )

    def joined(self) -> Ref:
        out = self.plan.empty(self.a.shape, self.a.dtype)
        self._copy(_JOIN, out, out)
        return out


def _not_positive_definite(order: int) -> LinAlgError:
    return LinAlgError(
        f"linalg.cholesky: the input is not positive-definite: its top left block of order {order} has no factor"
    )


def _singular(row: int) -> LinAlgError:
    return LinAlgError(f"the matrix is singular: pivot {row} of its LU factorisation is zero")


def cholesky_factor(plan: Plan, a: Ref, checked: bool) -> list[Ref]:
    """The lower factor, and the order of the first leading minor that is not positive definite, or 0."""
    check_matrices(plan.name, a, square=True)
    if a.dtype.is_complex:
        lower = plan.loop(plan.empty(a.shape, a.dtype), lambda x, below: where(below < 0, 0, x), a, Index((1, -1)))
        results = [lower, plan.empty(a.shape[:-2], dtypes.int32)]
        _unblocked(plan, "cholesky", *results, a.shape[-1], checked, writes=results, error=_not_positive_definite)
        return results
    elimination = _Elimination(plan, a, True, checked)
    elimination.factor(_CHOLESKY, _not_positive_definite)
    return [transposed(elimination.joined()), elimination.stack.failures]


def lu_factor(plan: Plan, a: Ref, checked: bool, square: bool = True, pivots: bool = True) -> list[Ref]:
    """L and U in one matrix, the order of A's rows that they multiply to, and the sign of that permutation."""
    check_matrices(plan.name, a, square=square)
    n, order, signs = a.shape[-1], plan.empty(a.shape[:-1], dtypes.int64), plan.empty(a.shape[:-2], a.dtype)
    if a.dtype.is_complex or a.shape[-2] != n or not pivots:
        results = [plan.assign(plan.empty(a.shape, a.dtype), a), order, signs]
        _unblocked(
            plan, "lu", results[0], order, signs, *a.shape[-2:], pivots, checked, writes=results, error=_singular
        )
        return results
    if n <= _TINY:
        results = [plan.assign(plan.empty(a.shape, a.dtype), a), order, signs]
        arguments = results[0], n, checked, order, signs
        plan.launch(_LU_TINY, *arguments, writes=results, items=signs.numel, work=2 * a.numel, error=_singular)
        return results
    elimination, swaps = _Elimination(plan, a, False, checked), plan.empty(order.shape, dtypes.int64)
    stack = elimination.stack
    elimination.factor(_LU, _singular, swaps)
    writes = [stack.panels, order, signs]
    plan.launch(_LU_FINISH, stack, swaps, order, signs, writes=writes, items=signs.numel, work=0.2 * a.numel)
    return [elimination.joined(), order, signs]


def lu_solve(plan: Plan, lu: Ref, order: Ref, b: Ref, adjoint: bool) -> Ref:
    """Solve A @ X = B, or A.mT @ X = B."""
    factors = transposed(lu) if adjoint else lu
    return _substitute(plan, factors, factors, b, (not adjoint, adjoint), order)
