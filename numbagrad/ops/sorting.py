"""Sorting and order statistics. Values are gathered by their indices, and so get their derivatives."""

import math
from typing import Any

from numbagrad.core import dtypes
from numbagrad.core.layout import wrap_dim
from numbagrad.core.loop import Number
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import primitive
from numbagrad.core.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.kernels.expr import Expr, ceil, floor, isnan, maximum, require, rint, where
from numbagrad.ops.extrema import sending_to_index, sharing_among_ties
from numbagrad.ops.pointwise import pointwise
from numbagrad.ops.ranking import rank, ranked
from numbagrad.ops.reducing import Reduction
from numbagrad.ops.registry import op
from numbagrad.ops.return_types import named_result
from numbagrad.ops.searching import searchsorted
from numbagrad.ops.views import reshaped

_Sort, _TopK, _KthValue, _Mode = map(named_result, ("sort", "topk", "kthvalue", "mode"))
_Median, _NanMedian = named_result("median"), named_result("nanmedian")


@op()
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = False) -> Tensor:
    """It is always stable."""
    return ranked(input, dim, descending, 0, None)


@op()
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> Any:
    """It is always stable."""
    indices = ranked(input, dim, descending, 0, None)
    return _Sort((input.gather(dim, indices), indices))


@op()
def msort(input: Tensor) -> Tensor:
    return sort(input, 0).values


def _length(x: Tensor, dim: int) -> int:
    layout = x._layout
    axis = wrap_dim(dim, layout.ndim)
    return layout.shape[axis] if layout.ndim else 1


@op()
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """They always come sorted, with the earlier of a tie first."""
    if not 0 <= k <= _length(input, dim):
        raise RuntimeError(f"selected index k out of range: k is {k} for dim {dim} of shape {list(input.shape)}")
    indices = ranked(input, dim, largest, 0, k)
    return _TopK((input.gather(dim, indices), indices))


def _chosen(x: Tensor, indices: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    values = x.gather(dim, indices)
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


def _nonzero_length(name: str, x: Tensor, dim: int) -> int:
    if n := _length(x, dim):
        return n
    raise IndexError(f"{name}(): Expected reduction dim {dim} of {list(x.shape)} to have non-zero size")


def _select(plan: Plan, x: Ref, over: Reduction, indices: Ref) -> Ref:
    def chosen(x: Expr, index: Expr, position: Expr) -> Expr:
        return where(position.eq(index), x, 0)

    return over.result(over.reduce(plan, "sum", x.dtype, chosen, x, indices, over.position()))


@primitive(settings=3)
def _kthvalue(plan: Plan, x: Ref, k: int, dim: int, keepdim: bool) -> tuple[Ref, Ref]:
    over = Reduction(x.shape, dim, keepdim)
    over.require_elements(plan.name)
    if not 1 <= k <= over.count:
        raise RuntimeError(f"kthvalue(): selected number k={k} out of range for dim {dim} of {list(x.shape)}")
    indices = rank(plan, x, dim, False, k - 1, k)
    plan.derive(sending_to_index(over), indices)
    return _select(plan, x, over, indices), over.result(indices)


@op()
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    return _KthValue(_kthvalue(input, k, dim, keepdim))


def _middle(plan: Plan, x: Ref, dim: int, over: Reduction) -> Ref:
    """The index of the lower of the two middle elements, or of the first NaN."""
    over.require_elements(plan.name)
    n, middle = Number(over.count, int), (over.count - 1) // 2
    nans = over.reduce(plan, "min", dtypes.int64, lambda x, i, n: where(isnan(x), i, n), x, over.position(), n)
    return plan.loop(
        nans, lambda nan, n, i: where(nan < n, nan, i), nans, n, rank(plan, x, dim, False, middle, middle + 1)
    )


@primitive(settings=2)
def _median(plan: Plan, x: Ref, dim: int, keepdim: bool) -> tuple[Ref, Ref]:
    over = Reduction(x.shape, dim, keepdim)
    indices = _middle(plan, x, dim, over)
    plan.derive(sending_to_index(over), indices)
    return _select(plan, x, over, indices), over.result(indices)


@primitive()
def _overall_median(plan: Plan, x: Ref, index: Ref | None) -> Ref:
    """The element at a flat index, which is the middle one's if none is given."""
    plan.name, flat, over = "median", reshaped(plan, x, (x.numel,)), Reduction((x.numel,), 0, keepdim=False)
    out = (
        _select(plan, flat, over, index or _middle(plan, flat, 0, over))
        if x.numel
        else plan.full((), math.nan, x.dtype)
    )
    plan.derive(sharing_among_ties(Reduction(x.shape, None), nan_matches=True), x, out)
    return out


def _nanmedian_index(x: Tensor, dim: int) -> Tensor:
    numbers = _nonzero_length("nanmedian", x, dim) - x.isnan().sum(dim, True)
    return argsort(x, dim).gather(dim, (numbers - 1).clamp(min=0) // 2)


@op()
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of the two middle elements; with a dim, (values, indices) along it."""
    return _overall_median(input, None) if dim is None else _Median(_median(input, dim, keepdim))


@op()
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return _overall_median(input, _nanmedian_index(input.reshape(-1), 0) if input.numel() else None)
    return _NanMedian(_chosen(input, _nanmedian_index(input, dim), dim, keepdim))


@op()
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    """The smallest of the commonest values, and its last position."""
    if _nonzero_length("mode", input, dim) == 1:
        return _Mode(_chosen(input, argsort(input, dim), dim, keepdim))
    values, order = sort(input.detach().transpose(dim, -1))
    ends = searchsorted(values, values, right=True)
    commonest = (ends - searchsorted(values, values)).argmax(-1, True)
    return _Mode(_chosen(input, order.gather(-1, ends.gather(-1, commonest) - 1).transpose(dim, -1), dim, keepdim))


_ROUNDINGS = {"linear": None, "midpoint": None, "lower": floor, "higher": ceil, "nearest": rint}


@pointwise(settings=2)
def _quantile_rank(q: Expr, nans: Expr, last: Expr, interpolation: str, skip_nan: bool) -> Expr:
    """NaN is sorted last, so the last rank gives NaN where there is one."""
    q = require((q >= 0) & (q <= 1), q, RuntimeError, "quantile() q values must be in the range [0, 1]")
    place = q * maximum(last - nans, 0) if skip_nan else where(nans > 0, last, q * last)
    rounding = _ROUNDINGS[interpolation]
    return rounding(place) if rounding else place


def _quantile(x: Tensor, q: Any, dim: int | None, keepdim: bool, interpolation: str, skip_nan: bool) -> Tensor:
    q = q if isinstance(q, Tensor) else x.new_full((), q)
    if x.dtype not in (dtypes.float32, dtypes.float64) or q.dtype is not x.dtype:
        raise RuntimeError(f"quantile() needs float or double input and q alike, but got {x.dtype} and {q.dtype}")
    if not x.numel() or q.ndim > 1:
        raise RuntimeError(
            f"quantile() needs elements and a scalar or 1D q, but got {list(x.shape)} and {list(q.shape)}"
        )
    if interpolation not in _ROUNDINGS:
        raise RuntimeError(f"quantile() interpolation must be one of {', '.join(_ROUNDINGS)}, not {interpolation}")
    shape = Reduction(x.shape, dim, keepdim).wanted
    rows = sort(x.reshape(1, -1) if dim is None else x.movedim(dim, -1).reshape(-1, _length(x, dim))).values
    exact = q.reshape(-1).double() if rows.shape[1] > 2**24 else q.reshape(-1)
    ranks = _quantile_rank.call(exact, rows.isnan().sum(1, True), rows.shape[1] - 1, interpolation, skip_nan)
    below = ranks.long()
    values = rows.gather(1, below)
    if not _ROUNDINGS[interpolation]:
        weights = 0.5 if interpolation == "midpoint" else (ranks - below).to(x.dtype)
        values = values.lerp(rows.gather(1, ranks.ceil().long()), weights)
    return values.t().reshape(q.shape + shape)


@op()
def quantile(
    input: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    return _quantile(input, q, dim, keepdim, interpolation, skip_nan=False)


@op()
def nanquantile(
    input: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    return _quantile(input, q, dim, keepdim, interpolation, skip_nan=True)
