"""Which elements hold given ranks along a dim. Every dtype is first mapped to integer keys of the same order."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbagrad.core import dtypes
from numbagrad.core.layout import wrap_dim
from numbagrad.core.loop import Index
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import primitive
from numbagrad.core.steps import Ref, Scratch
from numbagrad.kernels.expr import BITS, Expr, bitcast, cast, isnan, where
from numbagrad.runtime.kernel import Kernel

_BY_COUNTING, _SMALLEST = Kernel("ordering.by_counting"), Kernel("ordering.smallest")
_SHORT_ROW, _FEW, _WIDEST_VECTOR = 256, 64, 16


def _key(x: Expr, descending: bool) -> Expr:
    """NaN comes after infinity, and the two zeros are equal."""
    name = "int64" if BITS[x.dtype] == 64 else "int32"
    if x.is_float:
        x, highest = cast(x, name.replace("int", "float")), 2 ** (BITS[name] - 1) - 1
        magnitude = bitcast(abs(x), name)
        x = where(isnan(x), highest, where(x < 0, -magnitude, magnitude))
    return ~cast(x, name) if descending else cast(x, name)


def _order_packed(keys: NDArray[Any], first: int, last: int) -> None:
    """NumPy's sort of plain integers is its fastest by far, and positions in their low halves make it stable."""
    if last < keys.shape[-1]:
        keys.partition(last - 1)
    if last - first > 1 or last == keys.shape[-1]:
        keys[..., :last].sort()


def _order_wide(keys: NDArray[Any], order: NDArray[Any], first: int, last: int) -> None:
    n = keys.shape[-1]
    if last - first == 1:
        value = np.partition(keys, first)[..., first:last]
        earlier_ties = first - (keys < value).sum(-1, keepdims=True)
        order[...] = ((keys == value).cumsum(-1) > earlier_ties).argmax(-1, keepdims=True)
        return
    found = keys.argsort()
    ordered = np.take_along_axis(keys, found, -1)
    rises = ordered[..., 1:] != ordered[..., :-1]
    if not rises.all():  # sort again by (run of equal keys, position), which is quicker than NumPy's stable sort
        found[..., 1:] += n * rises.cumsum(-1)
        found.sort()
        found %= n
    order[...] = found[..., first:last]


def _by_numpy(plan: Plan, x: Ref, descending: bool, first: int, last: int) -> Ref:
    keys, order = plan.empty(x.shape, dtypes.int64), plan.empty((*x.shape[:-1], last - first), dtypes.int64)
    if x.dtype.itemsize == 8 or x.shape[-1] > 2**32:
        plan.loop(keys, lambda x: _key(x, descending), x)
        plan.callback(functools.partial(_order_wide, first=first, last=last), [keys], [order])
        return order
    plan.loop(keys, lambda x, position: cast(_key(x, descending), "int64") << 32 | position, x, Index((1,)))
    plan.callback(lambda _, keys: _order_packed(keys, first, last), [keys], [keys])
    return plan.loop(order, lambda key: key & 2**32 - 1, keys.narrow(x.ndim - 1, first, last - first))


def _keys(plan: Plan, x: Ref, descending: bool) -> Ref:
    keys = plan.empty(x.shape, dtypes.int64 if x.dtype.itemsize == 8 else dtypes.int32)
    return plan.loop(keys, lambda x: _key(x, descending), x)


def _by_counting(plan: Plan, x: Ref, descending: bool, first: int, last: int) -> Ref:
    order, n = plan.empty(x.shape, dtypes.int64), x.shape[-1]
    work = x.numel * (3 + n / 32)
    plan.launch(_BY_COUNTING, _keys(plan, x, descending), order, n, writes=(order,), items=x.numel // n, work=work)
    return order.narrow(x.ndim - 1, first, last - first)


def _by_threshold(plan: Plan, x: Ref, descending: bool, first: int, last: int) -> Ref:
    keys, order, n = _keys(plan, x, descending), plan.empty((*x.shape[:-1], last), dtypes.int64), x.shape[-1]
    groups = -(-2 * last // _WIDEST_VECTOR) * _WIDEST_VECTOR
    arguments = keys, order, Scratch(keys.dtype, groups), n, last, groups
    plan.launch(_SMALLEST, *arguments, writes=(order,), items=x.numel // n, work=0.2 * x.numel + 40 * order.numel)
    return order.narrow(x.ndim - 1, first, last - first)


def rank(plan: Plan, x: Ref, dim: int, descending: bool, first: int, last: int | None) -> Ref:
    """The indices along a dim of the elements with ranks from `first` up to `last`, which must be within its length."""
    axis = wrap_dim(dim, x.ndim)
    if not x.ndim:
        return plan.full((), 0, dtypes.int64)
    n, end = x.shape[axis], x.ndim - 1
    last = n if last is None else last
    if not x.numel or first == last:
        return plan.empty((*x.shape[:axis], last - first, *x.shape[axis + 1 :]), dtypes.int64)
    few = last <= _FEW and n >= 4 * last + 2 * _WIDEST_VECTOR
    by = _by_threshold if few else _by_counting if n <= _SHORT_ROW else _by_numpy
    order = by(plan, x.permute(*range(axis), *range(axis + 1, x.ndim), axis), descending, first, last)
    order = order.permute(*range(axis), end, *range(axis, end))
    return order if order.layout.contiguous and not order.offset else plan.copy(order)


ranked = primitive(settings=4)(rank)
