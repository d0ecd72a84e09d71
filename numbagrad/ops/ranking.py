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
_SHORT_ROW, _FEW = 256, 64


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


def _by_kernel(plan: Plan, x: Ref, descending: bool, first: int, last: int, counting: bool) -> Ref:
    keys = plan.empty(x.shape, dtypes.int64 if x.dtype.itemsize == 8 else dtypes.int32)
    plan.loop(keys, lambda x: _key(x, descending), x)
    n = x.shape[-1]
    order, rows = plan.empty((*x.shape[:-1], n if counting else last), dtypes.int64), x.numel // n
    if counting:
        plan.launch(_BY_COUNTING, keys, order, n, writes=(order,), items=rows, work=x.numel * (3 + n / 32))
    else:
        best, work = Scratch(keys.dtype, last), 0.3 * x.numel + 50 * rows * last
        plan.launch(_SMALLEST, keys, order, best, n, last, writes=(order,), items=rows, work=work)
    return order.narrow(x.ndim - 1, first, last - first)


@primitive(settings=4)
def ranked(plan: Plan, x: Ref, dim: int, descending: bool, first: int, last: int | None) -> Ref:
    """The indices along a dim of the elements with ranks from `first` up to `last`, which must be within its length."""
    plan.name, axis = "sort", wrap_dim(dim, x.ndim)
    if not x.ndim:
        return plan.full((), 0, dtypes.int64)
    n, end = x.shape[axis], x.ndim - 1
    last = n if last is None else last
    if not x.numel or first == last:
        return plan.empty((*x.shape[:axis], last - first, *x.shape[axis + 1 :]), dtypes.int64)
    rows = x.permute(*range(axis), *range(axis + 1, x.ndim), axis)
    if last <= _FEW and 16 * last <= n:
        order = _by_kernel(plan, rows, descending, first, last, counting=False)
    elif n <= _SHORT_ROW:
        order = _by_kernel(plan, rows, descending, first, last, counting=True)
    else:
        order = _by_numpy(plan, rows, descending, first, last)
    order = order.permute(*range(axis), end, *range(axis, end))
    return order if order.layout.contiguous and not order.offset else plan.copy(order)
