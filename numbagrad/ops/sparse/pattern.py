"""Where a sparse tensor's entries are. Tensors that differ only in their values share a pattern."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from numbagrad.core import dtypes
from numbagrad.core.layout import Shape, contiguous_strides
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ops.creation.factories import arange
from numbagrad.ops.shape.concatenate import stack
from numbagrad.runtime.jit.kernel import Kernel

_COMPRESS = Kernel("sparse.compress")
_AHEAD = 8  # as `AHEAD` in `kernels/sparse.py`, which cannot be imported without Numba


class Rows(NamedTuple):
    """A matrix's entries, sorted by row: where each row starts, and each entry's column and place among the values."""

    starts: Tensor
    columns: Tensor
    order: Tensor | None  # None if the values are in this order


@primitive(settings=2)
def _compress(plan: Plan, rows: Ref, columns: Ref, height: int, width: int) -> list[Ref]:
    def error(entry: int) -> Exception:
        return RuntimeError(f"entry {entry} of a sparse matrix lies outside its size, {height} by {width}")

    count, integer = rows.numel, dtypes.int32 if max(rows.numel, width) < 2**31 else dtypes.int64
    results = [plan.empty((length,), integer) for length in (height + 2, count + _AHEAD, count)]
    arguments = plan.contiguous(rows), plan.contiguous(columns), (count, height, width), *results
    plan.launch(_COMPRESS, *arguments, writes=results, work=3.0 * count + height, error=error)
    return results


class Pattern:
    """`coordinates` has a row for each of the sparse dims, whose sizes are `shape`, and a column for each entry."""

    def __init__(self, coordinates: Tensor, shape: Shape, is_coalesced: bool = False) -> None:
        self.coordinates, self.shape, self.is_coalesced = coordinates, shape, is_coalesced
        self._rows: dict[int, tuple[int, Rows]] = {}

    def is_sorted_by(self, dim: int) -> bool:
        return self.is_coalesced and dim == 0

    def rows(self, dim: int) -> Rows:
        """For a matrix: its rows for `dim` 0, and those of its transpose for 1. They are kept."""
        version = self.coordinates._version
        if self._rows.get(dim, (-1,))[0] != version:
            major, minor = self.coordinates[dim], self.coordinates[1 - dim]
            starts, columns, order = _compress(major, minor, self.shape[dim], self.shape[1 - dim])
            self._rows[dim] = version, Rows(starts, columns, None if self.is_sorted_by(dim) and not version else order)
        return self._rows[dim][1]

    @property
    def transposed(self) -> Pattern:
        """That of a matrix's transpose, whose values are in the same order."""
        return _Transposed(self)

    def positions(self) -> Tensor:
        """Each entry's position among the sparse dims, when they are flattened."""
        if len(self.shape) == 1:
            return self.coordinates[0]
        return (self.coordinates * self.coordinates.new_tensor(contiguous_strides(self.shape))[:, None]).sum(0)

    def merged(self) -> tuple[Pattern, Tensor]:
        """The coalesced pattern, and where in it each of these entries goes."""
        distinct, places = self.positions().unique(return_inverse=True)
        return at_positions(distinct, self.shape), places


def at_positions(positions: Tensor, shape: Shape) -> Pattern:
    """The pattern of positions that are sorted and distinct."""
    if len(shape) == 1 or not math.prod(shape):
        return Pattern(positions.expand(len(shape), -1), shape, True)
    strides, sizes = (positions.new_tensor(values)[:, None] for values in (contiguous_strides(shape), shape))
    return Pattern(positions // strides % sizes, shape, True)


class _Transposed(Pattern):
    def __init__(self, source: Pattern) -> None:
        self.source, self.shape, self.is_coalesced = source, source.shape[::-1], False

    @property
    def transposed(self) -> Pattern:
        return self.source

    @functools.cached_property
    def coordinates(self) -> Tensor:  # type: ignore[override]
        return self.source.coordinates.flip(0)

    def rows(self, dim: int) -> Rows:
        return self.source.rows(1 - dim)


class Compressed(Pattern):
    """CSR: the entries from `starts[i]` to the next start are in row i. CSC is the transpose of one."""

    def __init__(self, starts: Tensor, columns: Tensor, shape: Shape) -> None:
        self.starts, self.columns, self.shape, self.is_coalesced, self._rows = starts, columns, shape, False, {}

    @functools.cached_property
    def coordinates(self) -> Tensor:  # type: ignore[override]
        counts = self.starts.diff().long()
        if self.starts.shape != (self.shape[0] + 1,) or self.starts[0] != 0 or self.starts[-1] != len(self.columns):
            raise RuntimeError(
                f"the compressed indices must be {self.shape[0] + 1} numbers that rise from 0 to {len(self.columns)}"
            )
        return stack([arange(self.shape[0]).repeat_interleave(counts), self.columns.long()])

    def is_sorted_by(self, dim: int) -> bool:
        return dim == 0
