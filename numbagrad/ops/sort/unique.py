"""Distinct values, and membership."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbagrad.core import dtypes
from numbagrad.core.layout import Shape, wrap_dim
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive
from numbagrad.core.plans.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr
from numbagrad.ops.creation.factories import arange
from numbagrad.ops.elementwise.pointwise import TensorLike, result_dtype
from numbagrad.ops.reduce.planning import in_arithmetic
from numbagrad.ops.registry import op
from numbagrad.ops.shape.views import reshaped
from numbagrad.ops.sort.ranks import SHORT_ROW, highest_key, integer_keys, sorting_order
from numbagrad.runtime.jit.kernel import Kernel

_RUNS, _MAKE_SET, _LOOK_UP = (
    Kernel("reduce.counting.runs"),
    Kernel("reduce.counting.make_set"),
    Kernel("reduce.counting.look_up"),
)
_MANY = 4096  # elements, from which counting is worth its several steps


@primitive(settings=1)
def without_derivative(plan: Plan, result: Ref, source: Ref, name: str) -> Ref:
    """The result, with a history that refuses to give the source a gradient."""
    plan.name = name
    return plan.copy(result)


def starts_of_runs(plan: Plan, x: Ref, axis: int) -> Ref:
    """1 for each slice along an axis that is the first, or is unlike the one before. The later axes are reduced."""
    n, ones = x.shape[axis], (1,) * (x.ndim - axis - 1)
    starts = plan.full((*x.shape[: axis + 1], *ones), 1, dtypes.uint8)
    if n > 1:
        later, earlier, reduction = x.narrow(axis, 1, n - 1), x.narrow(axis, 0, n - 1), "max" if ones else None
        plan.loop(starts.narrow(axis, 1, n - 1), in_arithmetic(Expr.ne), later, earlier, reduction=reduction)
    return starts


@primitive()
def _find_runs(plan: Plan, items: Ref) -> tuple[Ref, Ref]:
    starts = starts_of_runs(plan, items, 0)
    return starts, plan.loop(plan.empty((), dtypes.int64), lambda x: x, starts, reduction="sum")


@primitive(settings=3)
def _describe_runs(
    plan: Plan, starts: Ref, items: Ref, order: Ref | None, count: int, inverse: Shape | None, counts: bool
) -> list[Ref]:
    """The first item of each run; the run of each item, if `inverse` is a shape for them; and the runs' lengths."""
    plan.name, wanted = "unique", (inverse is not None, counts)
    results = (
        plan.empty((count,), items.dtype),
        plan.empty((0,) if inverse is None else inverse, dtypes.int64),
        plan.empty((count if counts else 0,), dtypes.int64),
    )
    arguments = starts, starts.numel, plan.contiguous(items), order, results, wanted
    plan.launch(_RUNS, *arguments, writes=results, work=starts.numel)
    return [result for result, keep in zip(results, (True, *wanted), strict=True) if keep]


@primitive()
def _sorted(plan: Plan, x: Ref) -> Ref:
    """With no indices to carry, NumPy sorts a vector twice as fast."""
    values = plan.copy(x, x.dtype.arithmetic)
    plan.callback(lambda values, _: values.sort(), [values], [values])
    return plan.contiguous(values, x.dtype)


def _order_rows(rows: NDArray[np.generic], order: NDArray[np.int64]) -> None:
    order[...] = np.lexsort(rows.T[::-1])


@primitive()
def _order_of_slices(plan: Plan, x: Ref) -> Ref:
    order = plan.empty(x.shape[:1], dtypes.int64)
    if x.numel:
        rows = reshaped(plan, plan.contiguous(x, x.dtype.arithmetic), (x.shape[0], math.prod(x.shape[1:])))
        plan.callback(_order_rows, [rows], [order])
    return order


def _distinct_by_counting(x: Tensor, inverse: bool, counts: bool) -> list[Tensor] | None:
    """Labels and the like, whose range is no longer than their number, need no sort."""
    least = x.min().item()
    if x.max().item() - least >= x.numel():
        return None
    places = x.long() - least
    tally = places.reshape(-1).bincount()
    present = tally.nonzero().view(-1)
    results = [(present + least).to(x.dtype)]
    if inverse:
        results.append((tally.bool().cumsum(0) - 1).take(places))
    return [*results, tally[present]] if counts else results


def _distinct_elements(x: Tensor, consecutive: bool, inverse: bool, counts: bool) -> list[Tensor]:
    layout, order = x._layout, None
    countable = not consecutive and layout.numel >= _MANY and layout.dtype.is_signed and not x.is_floating_point()
    if countable and (found := _distinct_by_counting(x, inverse, counts)):
        return found
    items = x if layout.ndim == 1 else x.reshape(-1)
    if not consecutive and (inverse or layout.numel <= SHORT_ROW):
        order = sorting_order(items, 0, False, True)
        items = items.gather(0, order)
    elif not consecutive:
        items = _sorted(items)
    starts, count = _find_runs(items)
    return list(_describe_runs(starts, items, order, count.item(), layout.shape if inverse else None, counts))


def _distinct_slices(x: Tensor, dim: int, consecutive: bool, inverse: bool, counts: bool) -> list[Tensor]:
    if not x.ndim:
        raise IndexError(f"unique(): a 0-d tensor has no dim {dim}")
    items = x.movedim(wrap_dim(dim, x.ndim), 0)
    if len(items) and not items.numel():
        raise RuntimeError(f"unique cannot be applied along dim {dim} of {list(x.shape)}, as other dims are empty")
    order = arange(len(items)) if consecutive else _order_of_slices(items)
    starts, count = _find_runs(items.index_select(0, order))
    firsts, *others = _describe_runs(starts, order, order, count.item(), order.shape if inverse else None, counts)
    return [x.index_select(dim, firsts), *others]


def _distinct(x: Tensor, dim: int | None, *options: bool) -> Tensor | tuple[Tensor, ...]:
    plain = x.detach() if x.requires_grad else x
    results = _distinct_elements(plain, *options) if dim is None else _distinct_slices(plain, dim, *options)
    if x.requires_grad:
        results[0] = without_derivative(results[0], x, "unique")
    return tuple(results) if len(results) > 1 else results[0]


@op()
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or the distinct slices along `dim`, in ascending order whatever `sorted` says.

    `return_inverse` adds the index in the result of each element or slice, and `return_counts` how often each result
    occurs. With either, a tuple is returned. It has no derivative.

    >>> numbagrad.tensor([7, 3, 7, 7]).unique(return_inverse=True, return_counts=True)
    (tensor([3, 7]), tensor([1, 0, 1, 1]), tensor([1, 3]))
    """
    return _distinct(input, dim, False, return_inverse, return_counts)


@op()
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """One element, or slice along `dim`, from each run of equal neighbours. The options are those of `unique`.

    >>> numbagrad.tensor([7, 7, 3, 7]).unique_consecutive()
    tensor([7, 3, 7])
    """
    return _distinct(input, dim, True, return_inverse, return_counts)


def _keys_as(plan: Plan, x: Ref | Scalar, dtype: dtypes.dtype) -> Ref:
    if isinstance(x, Scalar):
        return integer_keys(plan, plan.assign(plan.empty((), dtype), x))
    if x.dtype is dtypes.bool:
        raise RuntimeError("isin() does not take bool tensors: convert them to integers first")
    return integer_keys(plan, x if x.dtype is dtype else plan.copy(x, dtype))


@primitive(settings=1)
def _isin(plan: Plan, elements: Ref | Scalar, candidates: Ref | Scalar, invert: bool) -> Ref:
    def answer(found: Expr, key: Expr) -> Expr:
        present = found.ne(0) & key.ne(highest_key(key)) if dtype.is_floating_point else found.ne(0)  # NaN is never in
        return ~present if invert else present

    if not (elements and candidates) or not (isinstance(elements, Ref) or isinstance(candidates, Ref)):
        raise TypeError("isin(): expected two tensors, or a tensor and a number")
    dtype = result_dtype([elements, candidates])
    wanted, keys = _keys_as(plan, elements, dtype), _keys_as(plan, candidates, dtype)
    if not keys.numel:
        return plan.full(wanted.shape, invert, dtypes.bool)
    bits = max(2 * keys.numel - 1, min(16 * keys.numel, 4095)).bit_length()  # a small table may as well be sparse
    table, found = plan.empty((2**bits,), keys.dtype), plan.empty(wanted.shape, dtypes.uint8)
    plan.launch(_MAKE_SET, keys, keys.numel, table, bits, writes=[table], work=5 * keys.numel)
    plan.launch(_LOOK_UP, wanted, keys, table, bits, found, writes=[found], items=found.numel, work=2 * found.numel)
    return plan.loop(plan.empty(wanted.shape, dtypes.bool), answer, found, wanted)


@op(method=False)
def isin(
    elements: TensorLike, test_elements: TensorLike, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """A bool for each of `elements`: whether it is among `test_elements`, or with `invert` whether it is not.

    Either may be a number. NaN is never found. `assume_unique` is a hint that changes no result.
    """
    return _isin(elements, test_elements, invert)
