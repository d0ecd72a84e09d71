"""Diagonals and triangles of matrices."""

from typing import Unpack

from numbagrad.core import dtypes
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import wrap_dim
from numbagrad.core.plans.formula import compute
from numbagrad.core.plans.loop import Immediate, Index, Store, variables_for
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import cast, where
from numbagrad.ops.creation.factories import FactoryOptions, as_dtype, configured, factory
from numbagrad.ops.registry import method, op
from numbagrad.ops.shape.strided import diagonal_of
from numbagrad.runtime.jit.kernel import Kernel

_BAND = Kernel("indexing.gather_scatter.band")


@primitive(settings=2)
def _triangle(plan: Plan, x: Ref, diagonal: int, sign: int) -> Ref:
    """Keep the elements on a diagonal and below it, or with a negative sign above it."""
    if x.ndim < 2:
        raise RuntimeError(f"tril and triu need at least 2 dimensions, but got shape {list(x.shape)}")
    out, inputs = plan.empty(x.shape, x.dtype), (x, Index((-sign, sign)), Immediate(sign * diagonal, int))
    value, distance, limit = variables_for(inputs)
    kept = where(distance <= limit, cast(value, x.dtype.arithmetic.name), 0)
    compute(plan, x.shape, inputs, Store(out, cast(kept, x.dtype.name)))
    return out


@op(inplace=True)
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy of each matrix in the last two dims, with zeros wherever column - row > `diagonal`.

    >>> numbagrad.arange(1, 7).view(2, 3).tril()
    tensor([[1, 0, 0],
            [4, 5, 0]])
    """
    return _triangle(input, diagonal, 1)


@op(inplace=True)
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy of each matrix in the last two dims, with zeros wherever column - row < `diagonal`."""
    return _triangle(input, diagonal, -1)


@primitive(settings=5)
def _indices(plan: Plan, rows: int, columns: int, offset: int, lower: bool, dtype: dtypes.dtype | None) -> Ref:
    if rows < 0 or columns < 0:
        raise RuntimeError(f"neither row nor col can be negative, but they are {rows} and {columns}")
    cut = min(max(offset + lower, -rows), columns)  # in row r, the columns before r + cut are the lower part

    def ramp(n: int) -> int:
        return max(n, 0) * (n - 1) // 2

    below = ramp(cut + rows) - ramp(cut) - ramp(cut + rows - columns) + ramp(cut - columns)
    out = plan.empty((2, below if lower else rows * columns - below), dtypes.int64)
    band = (-rows, cut) if lower else (cut, columns)
    plan.launch(_BAND, out, out.shape[1], columns, *band, writes=[out], items=int(out.numel > 0), work=0.2 * out.numel)
    return plan.contiguous(out, as_dtype(dtype, dtypes.int64))


@factory
def tril_indices(
    row: int, col: int, offset: int = 0, *, dtype: dtypes.dtype | None = None, **options: Unpack[FactoryOptions]
) -> Tensor:
    """The rows and columns, as (2, n), of what `tril(offset)` keeps of a `row` by `col` matrix, row by row.

    >>> numbagrad.tril_indices(2, 2)
    tensor([[0, 1, 1],
            [0, 0, 1]])
    """
    return configured(_indices(row, col, offset, True, dtype), options)


@factory
def triu_indices(
    row: int, col: int, offset: int = 0, *, dtype: dtypes.dtype | None = None, **options: Unpack[FactoryOptions]
) -> Tensor:
    """The rows and columns, as (2, n), of what `triu(offset)` keeps of a `row` by `col` matrix, row by row."""
    return configured(_indices(row, col, offset, False, dtype), options)


@primitive(settings=3)
def _diag_embed(plan: Plan, x: Ref, offset: int, dim1: int, dim2: int) -> Ref:
    if not x.ndim:
        raise IndexError("diag_embed(): a 0-d tensor has no last dim to put on a diagonal")
    shape = list(x.shape[:-1])
    for axis in sorted([wrap_dim(dim1, x.ndim + 1), wrap_dim(dim2, x.ndim + 1)]):
        shape.insert(axis, x.shape[-1] + abs(offset))
    out = plan.full(tuple(shape), 0, x.dtype)
    plan.assign(diagonal_of(out, offset, dim1, dim2), x)
    plan.save(offset=offset, dim1=dim1, dim2=dim2)
    return out


@reverse_of(_diag_embed)
def _diag_embed_reverse(needs: Needs, grad: Tensor, *, offset: int, dim1: int, dim2: int) -> Gradients:
    return (grad.diagonal(offset, dim1, dim2),)


@op()
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices of zeros, with the input's last dim on a diagonal: (..., n) gives (..., n, n).

    A positive `offset` is above the main diagonal and a negative one below; either adds its magnitude to the size.
    `dim1` and `dim2` say which dims of the result are the rows and the columns.
    """
    return _diag_embed(input, offset, dim1, dim2)


@op()
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """From a vector, a square matrix with it on a diagonal. From a matrix, a copy of that diagonal.

    `diagonal` counts upwards from the main one.

    >>> numbagrad.tensor([1, 2]).diag()
    tensor([[1, 0],
            [0, 2]])
    """
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag() needs a vector or a matrix, but got shape {list(input.shape)}")
    return _diag_embed(input, diagonal, 0, 1) if input.ndim == 1 else input.diagonal(diagonal).clone()


@op()
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A square matrix with the flattened input on the diagonal that is `offset` above the main one."""
    return _diag_embed(input.flatten(), offset, 0, 1)


@method()
def fill_diagonal_(self: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    """Set the elements whose indices are all equal, in place. With more than two dims, all must have one size.

    With `wrap`, the diagonal of a tall matrix skips a row each time it passes the last column, and starts again.
    """
    if self.ndim < 2 or (self.ndim > 2 and len(set(self.shape)) > 1):
        raise RuntimeError(f"fill_diagonal_ needs a matrix, or dimensions of equal length, not {list(self.shape)}")
    rows, columns = self.shape[:2]
    for first in range(0, rows, columns + 1) if wrap else (0,):
        line = self.diagonal(-first)
        while line.ndim > 1:
            line = line.diagonal()
        line.fill_(fill_value)
    return self
