"""Which elements hold given ranks along a dim. Every dtype is first mapped to integer keys of the same order."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from numbagrad.core import dtypes
from numbagrad.core.layout import wrap_dim
from numbagrad.core.plans.loop import Index
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive
from numbagrad.core.plans.steps import Ref, Scratch
from numbagrad.ir.expr import BITS, Expr, bitcast, cast, isnan, where
from numbagrad.ops.reduce.planning import Reduction
from numbagrad.runtime.jit.kernel import Kernel

_BY_COUNTING, _SMALLEST = Kernel("sort.keys.by_counting"), Kernel("sort.keys.smallest")
_LOCATE, _PACK, _UNPACK = Kernel("sort.keys.locate"), Kernel("sort.keys.pack"), Kernel("sort.keys.unpack")
_AFTER_SORT, _AFTER_TOPK = Kernel("sort.ties.after_sort"), Kernel("sort.ties.after_topk")
_AFTER_KTHVALUE = Kernel("sort.ties.after_kthvalue")
SHORT_ROW, _FEW, _WIDEST_VECTOR = 256, 65, 16
_LONGEST_STABLE, _SHORTEST_BY_RADIX = 16, 32768  # rows that PyTorch sorts stably without being asked


def highest_key(x: Expr) -> int:
    """The largest integer of x's width, which is the key that NaN gets."""
    return (1 << BITS[x.dtype] - 1) - 1


def _key(x: Expr, descending: bool) -> Expr:
    """An integer that sorts as the element should. NaN comes after infinity, and the two zeros are equal."""
    if x.is_complex:
        raise NotImplementedError("complex numbers have no order, so they cannot be sorted or ranked")
    name = "int64" if BITS[x.dtype] == 64 else "int32"
    if x.is_float:
        x = cast(x, name.replace("int", "float"))
        magnitude = bitcast(abs(x), name)
        x = where(isnan(x), highest_key(x), where(x < 0, -magnitude, magnitude))
    elif x.dtype == f"u{name}":
        x = cast(x, name) ^ ~highest_key(x)
    return ~cast(x, name) if descending else cast(x, name)


def _sort_smallest(count: int, rows: NDArray[np.generic], _: NDArray[np.generic]) -> None:
    if count < rows.shape[-1]:
        rows.partition(count - 1)
    rows[..., :count].sort()


def _partition(rank: int, rows: NDArray[np.generic], _: NDArray[np.generic]) -> None:
    rows.partition(rank)


def _by_sorting(plan: Plan, x: Ref, descending: bool, first: int, last: int) -> Ref:
    """NumPy's sort of plain integers is its fastest by far, and positions in their low bits make it stable."""
    packed, n = plan.empty(x.shape, dtypes.int64), x.shape[-1]
    if x.dtype.itemsize < 8 and n <= 2**32:
        plan.loop(packed, lambda x, position: cast(_key(x, descending), "int64") << 32 | position, x, Index((1,)))
        plan.callback(functools.partial(_sort_smallest, last), [packed], [packed])
        order = plan.empty((*x.shape[:-1], last - first), dtypes.int64)
        return plan.loop(order, lambda key: key & 2**32 - 1, packed.narrow(x.ndim - 1, first, last - first))
    shifts = plan.empty(x.shape[:-1], dtypes.int64)
    arguments = _keys_to_read(plan, x, descending), packed, shifts, n, (n - 1).bit_length()
    plan.launch(_PACK, *arguments, writes=(packed, shifts), items=shifts.numel, work=x.numel)
    plan.callback(functools.partial(_sort_smallest, n), [packed], [packed])
    plan.launch(_UNPACK, *arguments, writes=(packed,), items=shifts.numel, work=x.numel)
    return packed.narrow(x.ndim - 1, first, last - first)


def _by_partition(plan: Plan, x: Ref, descending: bool, first: int, last: int) -> Ref:
    """A single rank, which NumPy's partition finds without sorting the row."""
    keys, out = _keys_to_read(plan, x, descending), plan.empty((*x.shape[:-1], 1), dtypes.int64)
    parted = plan.copy(keys)
    plan.callback(functools.partial(_partition, first), [parted], [parted])
    plan.launch(_LOCATE, keys, parted, x.shape[-1], first, out, writes=(out,), items=out.numel, work=0.3 * x.numel)
    return out


def integer_keys(plan: Plan, x: Ref, descending: bool = False) -> Ref:
    """Contiguous int32 or int64 keys, whose ascending order is the wanted order of x."""
    keys = plan.empty(x.shape, dtypes.int64 if x.dtype.itemsize == 8 else dtypes.int32)
    return plan.loop(keys, lambda x: _key(x, descending), x)


def _keys_to_read(plan: Plan, x: Ref, descending: bool) -> Ref:
    are_keys = x.dtype in (dtypes.int32, dtypes.int64) and not descending
    return plan.contiguous(x) if are_keys else integer_keys(plan, x, descending)


def _by_counting(plan: Plan, x: Ref, descending: bool, first: int, last: int) -> Ref:
    order, n = plan.empty(x.shape, dtypes.int64), x.shape[-1]
    keys = _keys_to_read(plan, x, descending)
    ranks, work = Scratch(keys.dtype, n + _WIDEST_VECTOR), x.numel * (1 + n * keys.dtype.itemsize / 256)
    plan.launch(_BY_COUNTING, keys, order, ranks, n, writes=(order,), items=x.numel // n, work=work)
    return order.narrow(x.ndim - 1, first, last - first)


def _by_threshold(plan: Plan, x: Ref, descending: bool, first: int, last: int) -> Ref:
    keys, order, n = _keys_to_read(plan, x, descending), plan.empty((*x.shape[:-1], last), dtypes.int64), x.shape[-1]
    groups = -(-2 * last // _WIDEST_VECTOR) * _WIDEST_VECTOR
    arguments = keys, order, Scratch(keys.dtype, groups), n, last, groups
    plan.launch(_SMALLEST, *arguments, writes=(order,), items=x.numel // n, work=0.2 * x.numel + 40 * order.numel)
    return order.narrow(x.ndim - 1, first, last - first)


def _method(n: int, first: int, last: int) -> Callable[..., Ref]:
    if last <= _FEW and n >= 4 * last + 2 * _WIDEST_VECTOR:
        return _by_threshold
    if n <= SHORT_ROW:
        return _by_counting
    return _by_partition if last - first == 1 else _by_sorting


def with_axis_last(x: Ref, axis: int) -> Ref:
    """A view with one axis moved to the end."""
    return x.permute(*range(axis), *range(axis + 1, x.ndim), axis)


def _stably(plan: Plan, x: Ref, descending: bool, first: int, last: int) -> Ref:
    return _method(x.shape[-1], first, last)(plan, x, descending, first, last)


def _scratch_for_ties(n: int) -> tuple[Scratch, ...]:
    return *[Scratch(dtypes.int64, n + 1) for _ in range(4)], Scratch(dtypes.int64, 6 * n.bit_length())


def _as_sort_does(plan: Plan, x: Ref, descending: bool, first: int, last: int) -> Ref:
    """Every rank, with ties where PyTorch's unstable sort leaves them."""
    n, integers = x.shape[-1], not x.dtype.is_floating_point and x.dtype is not dtypes.bool
    if n <= _LONGEST_STABLE or (integers and x.ndim == 1 and n >= _SHORTEST_BY_RADIX and not descending):
        return _stably(plan, x, descending, first, last)
    keys = integer_keys(plan, x, descending)
    order = _stably(plan, keys, False, first, last)
    arguments = keys, order, _scratch_for_ties(n), n
    plan.launch(_AFTER_SORT, *arguments, writes=(keys, order), items=x.numel // n, work=2 * x.numel)
    return order


def _as_topk_does(ordered: bool, plan: Plan, x: Ref, descending: bool, first: int, last: int) -> Ref:
    """The first ranks, with PyTorch's choice among ties. Unless `ordered`, they come as its selection leaves them."""
    n, out = x.shape[-1], plan.empty((*x.shape[:-1], last), dtypes.int64)
    keys, known = integer_keys(plan, x, descending), min(last + 1, n)
    order = plan.contiguous(_stably(plan, keys, False, first, known))
    arguments = keys, order, out, _scratch_for_ties(n), (n, last, known, int(ordered))
    plan.launch(_AFTER_TOPK, *arguments, writes=(keys, out), items=x.numel // n, work=2 * order.numel + 0.2 * x.numel)
    return out


def as_kthvalue_does(plan: Plan, x: Ref, descending: bool, first: int, last: int) -> Ref:
    """A single rank, with PyTorch's choice among ties."""
    n, keys = x.shape[-1], integer_keys(plan, x, descending)
    out = plan.copy(_stably(plan, keys, False, first, last))
    arguments = keys, out, Scratch(dtypes.int64, n), n, first
    plan.launch(_AFTER_KTHVALUE, *arguments, writes=(keys, out), items=out.numel, work=0.3 * x.numel)
    return out


def rank(
    plan: Plan, x: Ref, dim: int, descending: bool, first: int, last: int | None, by: Callable[..., Ref] = _stably
) -> Ref:
    """The indices along a dim of the elements with ranks from `first` up to `last`, which must be within its length."""
    axis = wrap_dim(dim, x.ndim)
    if not x.ndim:
        return plan.full((), 0, dtypes.int64)
    n, end = x.shape[axis], x.ndim - 1
    last = n if last is None else last
    if not x.numel or first == last:
        return plan.empty((*x.shape[:axis], last - first, *x.shape[axis + 1 :]), dtypes.int64)
    order = by(plan, with_axis_last(x, axis), descending, first, last)
    order = order.permute(*range(axis), end, *range(axis, end))
    return order if order.layout.contiguous and not order.offset else plan.copy(order)


@primitive(settings=3)
def sorting_order(plan: Plan, x: Ref, dim: int, descending: bool, stable: bool | None) -> Ref:
    """The indices that sort x along a dim."""
    plan.name = "sort"
    return rank(plan, x, dim, descending, 0, None, _stably if stable else _as_sort_does)


@primitive(settings=4)
def top_indices(plan: Plan, x: Ref, k: int, dim: int, largest: bool, ordered: bool) -> Ref:
    """The indices of the k largest or smallest elements along a dim."""
    plan.name = "topk"
    if not 0 <= k <= Reduction(x.shape, dim).count:
        raise RuntimeError(f"topk(): k out of range: cannot take {k} along dim {dim} of shape {list(x.shape)}")
    return rank(plan, x, dim, largest, 0, k, functools.partial(_as_topk_does, ordered))
