"""Linear maps that act on each of the last axes alone. A map is a sparse matrix, and its gradient the transpose."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbagrad.core import dtypes
from numbagrad.core.layout import Shape
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import primitive
from numbagrad.core.steps import Ref, Scratch
from numbagrad.core.tensor import Tensor, from_array
from numbagrad.ops.images import ceil_div, lanes_of, working_dtype
from numbagrad.runtime.kernel import Kernel

_OUTER_AXIS, _LAST_AXIS, _LONG_ROWS = (
    Kernel(f"resampling.{name}") for name in ("outer_axis", "last_axis", "long_rows")
)
_SELECT = Kernel("resampling.select")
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
    def of_taps(inputs: int, sources: NDArray[Any], weights: Any = 1.0, used: Any = True) -> Matrix:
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


class Resampling:
    """A matrix for each of the last axes. Their entries are held in two tensors, which the primitive is given."""

    def __init__(self, matrices: list[Matrix], dtype: dtypes.dtype) -> None:
        self.matrices, self.dtype, self.passes = matrices, dtype, list(matrices)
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
            order = np.argsort(matrix.targets, kind="stable")
            indices += [np.searchsorted(matrix.targets[order], np.arange(matrix.outputs + 1)), matrix.sources[order]]
            weights.append(matrix.weights[order])
        self.indices = from_array(np.concatenate(indices).astype("int64"))
        self.weights = from_array(np.concatenate(weights).astype(dtype.name))

    @functools.cached_property
    def transposed(self) -> Resampling:
        return Resampling([matrix.transposed() for matrix in self.matrices], self.dtype)

    def __call__(self, x: Tensor) -> Tensor:
        return _resample(x, self.indices, self.weights, self)


def _best_flattened(matrices: list[Matrix]) -> bool:
    """Small planes take a single pass, with a plane in each lane."""
    inputs, outputs = math.prod([m.inputs for m in matrices]), math.prod([m.outputs for m in matrices])
    entries = math.prod([len(matrix.sources) for matrix in matrices])
    return (
        min(inputs, outputs) <= _SMALL_PLANE
        and inputs <= 4 * _SMALL_PLANE
        and entries <= 4.5 * max(inputs, outputs) <= 2e4
    )


def resampler(matrices: Callable[..., list[Matrix]]) -> Callable[..., Tensor]:
    """Turns `matrices(shape, dtype, *settings)`, which is called once for them all, into `op(x, rank, *settings)`.

    `shape` is that of the last `rank` axes.
    """

    @functools.lru_cache(maxsize=256)
    def prepared(shape: Shape, dtype: dtypes.dtype, *settings: Any) -> Resampling:
        return Resampling(matrices(shape, working_dtype(dtype), *settings), working_dtype(dtype))

    return lambda x, rank, *settings: prepared(x._layout.shape[-rank:], x._layout.dtype, *settings)(x)


@primitive(settings=1)
def _resample(plan: Plan, x: Ref, indices: Ref, weights: Ref, how: Resampling) -> Ref:
    plan.derive(lambda needs, grad: (how.transposed(grad),))
    leading = x.shape[: x.ndim - len(how.inputs)]
    if not x.numel or not math.prod(how.outputs):
        return plan.full(leading + how.outputs, 0, x.dtype)
    result = plan.contiguous(x, how.dtype).view((math.prod(leading), *[matrix.inputs for matrix in how.passes]))
    tables, index, entry = [], 0, 0
    for matrix in how.passes:
        rows, count = matrix.outputs + 1, len(matrix.sources)
        table = (
            indices.narrow(0, index, rows),
            indices.narrow(0, index + rows, count),
            weights.narrow(0, entry, count),
        )
        tables.append((*table, matrix.inputs, matrix.outputs))
        index, entry = index + rows + count, entry + count
    if how.selects:
        source, result, run = result, plan.empty(leading + how.outputs, how.dtype), how.passes[-1].longest_run()
        plan.launch(
            _SELECT, source, result, *tables, run, writes=[result], items=source.shape[0], work=result.numel / 8
        )
    else:
        # The last axis is the slowest, so it is done while there is least data.
        turns = [2 * (matrix.outputs >= matrix.inputs) for matrix in how.passes[:-1]] + [1]
        for axis in sorted(range(len(turns)), key=turns.__getitem__):
            if not how.passes[axis].is_identity():
                result = _apply(plan, result, axis + 1, tables[axis])
    return plan.contiguous(result.view(leading + how.outputs), x.dtype)


def _apply(plan: Plan, x: Ref, axis: int, matrix: tuple[Ref, Ref, Ref, int, int]) -> Ref:
    (entries,), inputs, outputs = matrix[1].shape, *matrix[3:]
    outer, inner, lanes = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :]), lanes_of(x.dtype)
    out = plan.empty((*x.shape[:axis], outputs, *x.shape[axis + 1 :]), x.dtype)
    work = outer * ceil_div(inner, lanes) * (entries + 2.0 * outputs)
    if inner > 1:
        plan.launch(_OUTER_AXIS, x, out, matrix, inner, writes=[out], items=outer * outputs, work=work)
    elif outer < 3 or inputs > _TRANSPOSED_LENGTH:
        plan.launch(_LONG_ROWS, x, out, matrix, writes=[out], items=outer * outputs, work=work / 2)
    else:
        scratch = tuple([Scratch(x.dtype, length * lanes) for length in (inputs, lanes, lanes)])
        items = ceil_div(outer, lanes)
        plan.launch(_LAST_AXIS, x, out, matrix, outer, scratch, writes=[out], items=items, work=work / lanes)
    return out
