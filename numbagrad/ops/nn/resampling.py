"""Linear maps that act on each of the last axes alone. A map is a sparse matrix, and its gradient the transpose."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numbagrad import symbols
from numbagrad.core import dtypes, forms, observer
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Shape
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref, Scratch
from numbagrad.core.tensor import Tensor, from_array
from numbagrad.ops.elementwise.complex_parts import by_parts
from numbagrad.ops.images import as_images, ceil_div, is_channels_last, lanes_of, working_dtype
from numbagrad.runtime.jit.kernel import Kernel

_OUTER_AXIS, _LAST_AXIS = Kernel("nn.resampling.outer_axis"), Kernel("nn.resampling.last_axis")
_TWO_AXES, _LONG_ROWS, _SELECT = (Kernel(f"nn.resampling.{name}") for name in ("two_axes", "long_rows", "select"))
_UNCACHED = 1 << 16  # from this many elements, two passes are fused, since the data would leave the cache between
_TRANSPOSED_LENGTH = 8192  # a vector for each input of a row stays in the L2 cache
_SMALL_PLANE = 1024


class Matrix(NamedTuple):
    """`output[targets[i]] += weights[i] * input[sources[i]]`"""

    inputs: int
    outputs: int
    sources: NDArray[Any]
    targets: NDArray[Any]
    weights: NDArray[Any]

    @staticmethod
    def of_taps(inputs: int, sources: NDArray[np.int64], weights: ArrayLike = 1.0, used: ArrayLike = True) -> Matrix:
        """From arrays that broadcast to (outputs, taps)."""
        arrays = np.broadcast_arrays(sources, np.arange(len(sources))[:, None], weights, used)
        return Matrix(inputs, len(sources), *[array[arrays[3]] for array in arrays[:3]])

    def transposed(self) -> Matrix:
        return Matrix(self.outputs, self.inputs, self.targets, self.sources, self.weights)

    def then(self, inner: Matrix) -> Matrix:
        """The same as this along one axis and `inner` along the next, on both of them flattened."""
        sources = np.add.outer(self.sources * inner.inputs, inner.sources).ravel()
        targets = np.add.outer(self.targets * inner.outputs, inner.targets).ravel()
        weights = np.outer(self.weights, inner.weights).ravel()
        return Matrix(self.inputs * inner.inputs, self.outputs * inner.outputs, sources, targets, weights)

    def only_copies(self) -> bool:
        return np.array_equal(self.targets, np.arange(self.outputs)) and bool((self.weights == 1).all())

    def is_identity(self) -> bool:
        return self.inputs == self.outputs and self.only_copies() and np.array_equal(self.sources, self.targets)

    def longest_run(self) -> tuple[int, int]:
        """The range of outputs with the most consecutive sources, if it is long enough to be worth copying whole."""
        edges = np.flatnonzero(np.diff(self.sources, prepend=-2, append=-2) != 1)
        longest = np.diff(edges).argmax()
        first, last = edges[longest : longest + 2].tolist()
        return (first, last) if last - first >= 4 else (-1, -1)


class Order(enum.Enum):
    """When a result and its gradient are channels-last.

    CONTIGUOUS: never. OF_INPUT: both, if the input is. OF_OPERAND: the result if the input is, and the gradient if the
    upstream gradient is.
    """

    CONTIGUOUS, OF_INPUT, OF_OPERAND = range(3)


class Resampling:
    """A matrix for each of the last axes. Their entries are held in two tensors, which the primitive is given.

    The gradient is the transpose of `back`, if that is given, and otherwise of this.
    """

    def __init__(
        self, matrices: list[Matrix], dtype: dtypes.dtype, order: Order, back: Resampling | None = None
    ) -> None:
        self.matrices, self.dtype, self.order, self.back, self.passes = matrices, dtype, order, back, list(matrices)
        self.inputs, self.outputs = tuple([m.inputs for m in matrices]), tuple([m.outputs for m in matrices])
        self.selects = all(matrix.only_copies() for matrix in matrices)
        if self.selects:
            self.passes = [
                functools.reduce(Matrix.then, matrices[:-1], Matrix.of_taps(1, np.zeros((1, 1), int))),
                matrices[-1],
            ]
        elif _best_flattened(matrices):
            self.passes = [functools.reduce(Matrix.then, matrices)]
        indices, weights = [], []
        for matrix in self.passes:
            ranks = np.argsort(matrix.targets, kind="stable")
            indices += [np.searchsorted(matrix.targets[ranks], np.arange(matrix.outputs + 1)), matrix.sources[ranks]]
            weights.append(matrix.weights[ranks])
        self.indices = observer.own(lambda: from_array(np.concatenate(indices).astype("int64")))
        self.weights = observer.own(lambda: from_array(np.concatenate(weights).astype(dtype.name)))

    @functools.cached_property
    def transposed(self) -> Resampling:
        source = self.back or self
        return Resampling([matrix.transposed() for matrix in source.matrices], self.dtype, source.order)

    def __call__(self, x: Tensor, channels_last: bool | None = None) -> Tensor:
        return _resample(x, self.indices, self.weights, self, channels_last)


def _best_flattened(matrices: list[Matrix]) -> bool:
    """Small planes take a single pass, with a plane in each lane."""
    inputs, outputs = math.prod([m.inputs for m in matrices]), math.prod([m.outputs for m in matrices])
    entries = math.prod([len(matrix.sources) for matrix in matrices])
    return (
        min(inputs, outputs) <= _SMALL_PLANE
        and inputs <= 4 * _SMALL_PLANE
        and entries <= 4.5 * max(inputs, outputs) <= 2e4
    )


def resampler(make: Callable[..., Resampling]) -> Callable[..., Tensor]:
    """Turns `make(shape, dtype, *settings)`, which is called once for them all, into `op(x, rank, *settings)`.

    `shape` is that of the last `rank` axes.
    """

    @functools.lru_cache(maxsize=256)
    def prepared(shape: Shape, dtype: dtypes.dtype, *settings: object) -> Resampling:
        return make(shape, working_dtype(dtype), *settings)

    def apply(x: Tensor, rank: int, *settings: object) -> Tensor:
        if x._layout.dtype.is_complex:
            return by_parts(lambda part: apply(part, rank, *settings), x)
        key = x._layout.shape[-rank:], x._layout.dtype, *settings
        how = prepared(*(forms.mapped(key, symbols.pinned) if symbols.current() else key))  # tables are for one size
        return how(x)

    return apply


class Table(NamedTuple):
    """A matrix as the kernels take it."""

    starts: Ref
    sources: Ref
    weights: Ref
    inputs: int
    outputs: int

    def work(self, vectors: float) -> float:
        return vectors * (self.sources.numel + 2.0 * self.outputs)


def _tables(indices: Ref, weights: Ref, matrices: list[Matrix]) -> list[Table]:
    tables, index, entry = [], 0, 0
    for matrix in matrices:
        rows, count = matrix.outputs + 1, len(matrix.sources)
        starts, sources = indices.narrow(0, index, rows), indices.narrow(0, index + rows, count)
        tables.append(Table(starts, sources, weights.narrow(0, entry, count), matrix.inputs, matrix.outputs))
        index, entry = index + rows + count, entry + count
    return tables


@primitive(settings=2)
def _resample(plan: Plan, x: Ref, indices: Ref, weights: Ref, how: Resampling, last: bool | None) -> Ref:
    """`last` says whether the result is channels-last. None leaves that to `how.order` and the order of `x`."""
    if last is None:
        last = how.order is not Order.CONTIGUOUS and is_channels_last(x)
    plan.save(how=how, last=last if how.order is Order.OF_INPUT else None)
    leading = x.shape[: x.ndim - len(how.inputs)]
    if not x.numel or not math.prod(how.outputs):
        return plan.full(leading + how.outputs, 0, x.dtype)
    tables, inner = _tables(indices, weights, how.passes), x.shape[1] if last and len(leading) == 2 else 1
    source = as_images(plan, x, how.dtype, inner > 1).view(
        (math.prod(leading) // inner, *[t.inputs for t in tables], inner)
    )
    result = _select(plan, source, tables, how) if how.selects and inner == 1 else _combine(plan, source, tables, how)
    if inner == 1:
        return as_images(plan, result.view(leading + how.outputs), x.dtype, last)
    images = result.view((leading[0], *how.outputs, inner)).permute(0, x.ndim - 1, *range(1, x.ndim - 1))
    return as_images(plan, images, x.dtype, True)


@reverse_of(_resample)
def _resample_reverse(needs: Needs, grad: Tensor, *, how: Resampling, last: bool | None) -> Gradients:
    return (how.transposed(grad, last),)


def _select(plan: Plan, x: Ref, tables: list[Table], how: Resampling) -> Ref:
    out, run = plan.empty((x.shape[0], *how.outputs), x.dtype), how.passes[-1].longest_run()
    plan.launch(_SELECT, x, out, *tables, run, writes=[out], items=x.shape[0], work=out.numel / 8)
    return out


def _combine(plan: Plan, x: Ref, tables: list[Table], how: Resampling) -> Ref:
    """`x` has an axis before those of the tables, and one after them for any channels that come last."""
    axes, final = [axis for axis, matrix in enumerate(how.passes, 1) if not matrix.is_identity()], len(tables)
    if not axes:
        return plan.copy(x)
    if x.shape[-1] == 1:  # the last axis is then the slowest, so it is done while there is least data
        axes.sort(key=lambda axis: 1 if axis == final else 2 * (tables[axis - 1].outputs >= tables[axis - 1].inputs))
    together = axes[-2:] == [final - 1, final] and x.numel >= _UNCACHED and x.shape[-2] <= _TRANSPOSED_LENGTH
    for axis in axes[:-2] if together else axes:
        x = _along(plan, x, axis, tables[axis - 1])
    return _along_last_two(plan, x, *tables[-2:]) if together else x


def _transposing_scratch(x: Ref, table: Table) -> tuple[Scratch, ...]:
    lanes = lanes_of(x.dtype)
    return tuple([Scratch(x.dtype, length * lanes) for length in (table.inputs, lanes, lanes)])


def _along(plan: Plan, x: Ref, axis: int, table: Table) -> Ref:
    outer, inner, lanes = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :]), lanes_of(x.dtype)
    out = plan.empty((*x.shape[:axis], table.outputs, *x.shape[axis + 1 :]), x.dtype)
    items, work = outer * table.outputs, table.work(outer * ceil_div(inner, lanes))
    if inner > 1:
        plan.launch(_OUTER_AXIS, x, out, table, inner, writes=[out], items=items, work=work)
    elif outer < 3 or table.inputs > _TRANSPOSED_LENGTH:
        plan.launch(_LONG_ROWS, x, out, table, writes=[out], items=items, work=work / 2)
    else:
        arguments = x, out, table, outer, _transposing_scratch(x, table)
        plan.launch(_LAST_AXIS, *arguments, writes=[out], items=ceil_div(outer, lanes), work=work / lanes)
    return out


def _along_last_two(plan: Plan, x: Ref, down: Table, across: Table) -> Ref:
    (*outer, _, _, inner), lanes = x.shape, lanes_of(x.dtype)
    out = plan.empty((*outer, down.outputs, across.outputs, inner), x.dtype)
    rows, band = math.prod(out.shape[:-2]), lanes if inner == 1 else 1
    scratch = Scratch(x.dtype, band * across.inputs * inner), _transposing_scratch(x, across)
    work = down.work(x.numel / down.inputs / lanes) + across.work(rows * inner / lanes)
    arguments = x, out, down, across, (rows, band, inner), *scratch
    plan.launch(_TWO_AXES, *arguments, writes=[out], items=ceil_div(rows, band), work=work)
    return out
