"""Steps for planners: the QR factorisation. NumPy's is only in float64, and takes three times as long as PyTorch's."""

import math
from typing import NamedTuple

from numbagrad.core.plans.code import Code
from numbagrad.core.plans.loop import Index
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.product import gemm_arguments, product_work
from numbagrad.core.plans.steps import Ref, Scratch
from numbagrad.ir.expr import where
from numbagrad.ops.creation.factories import fill_identity
from numbagrad.ops.linalg.lapack import by_columns
from numbagrad.runtime.jit.kernel import Kernel

_FACTOR, _UPDATE = Kernel("linalg.qr.factor_block"), Kernel("linalg.qr.update")
_ACCUMULATE = Kernel("linalg.qr.accumulate")
_GROUP = 24  # the columns of a work item


class _Job(NamedTuple):
    v: Ref
    z: Ref
    m: int
    k: int  # the number of reflections
    block: int  # how many of them are applied together
    group: int
    dots: Scratch
    work: tuple[Code, Scratch]


class Reflections:
    """The Householder reflections that make each matrix of a batch upper triangular.

    Any columns `beside` it go through them too, and come after its own in `reduced`.
    """

    def __init__(self, plan: Plan, a: Ref, beside: Ref | None = None) -> None:
        *batch, m, columns = a.shape
        n = columns + (beside.shape[-1] if beside else 0)
        # A block of reflections is found a column at a time on one thread, which is most of the work in a tall matrix.
        k, block = min(m, columns), 8 if m >= 4 * n else 16
        dots = Scratch(a.dtype, block * _GROUP)
        v, z = (plan.full((*batch, k, m), 0, a.dtype) for _ in range(2))
        self.plan, self.batch, self.matrices = plan, tuple(batch), math.prod(batch)
        self.job = _Job(v, z, m, k, block, _GROUP, dots, gemm_arguments(a.dtype))
        self.reduced = by_columns(plan, (*batch, m, n), a.dtype)
        plan.assign(self.reduced.narrow(a.ndim - 1, 0, columns), a)
        if beside:
            plan.assign(self.reduced.narrow(a.ndim - 1, columns, n - columns), beside)
        for top in range(0, k, block):
            depth = min(block, k - top)
            rest, arguments = n - top - depth, (self.job, self.reduced, n, top)
            work = self._work(4 * depth, top) + 100 * depth * self.matrices
            plan.launch(_FACTOR, *arguments, writes=[self.reduced, v, z], items=self.matrices, work=work)
            plan.launch(_UPDATE, *arguments, writes=[self.reduced], items=self._items(rest), work=self._work(rest, top))

    def _items(self, columns: int) -> int:
        return self.matrices * -(-columns // _GROUP)

    def _work(self, columns: int, top: int) -> float:
        """The nanoseconds that it takes to apply the block of reflections at row `top` to this many columns."""
        job = self.job
        return self.matrices * (50 + product_work(2 * columns * min(job.block, job.k) * (job.m - top), job.v.dtype))

    def q(self, columns: int) -> Ref:
        """The first columns of Q."""
        job = self.job
        q = fill_identity(self.plan, by_columns(self.plan, (*self.batch, job.m, columns), job.v.dtype))
        work = sum([self._work(columns - top, top) for top in range(0, job.k, job.block)])
        self.plan.launch(_ACCUMULATE, job, q, columns, writes=[q], items=self._items(columns), work=work)
        return q

    def r(self, rows: int) -> Ref:
        """The first rows of R."""
        top = self.reduced.narrow(len(self.batch), 0, rows)
        r = by_columns(self.plan, top.shape, top.dtype)
        return self.plan.loop(r, lambda x, below: where(below > 0, 0, x), top, Index((1, -1)))
