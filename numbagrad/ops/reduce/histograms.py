"""Counting into bins."""

import math
from collections.abc import Sequence

from numbagrad.core import dtypes
from numbagrad.core.plans.loop import Immediate, Index
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive
from numbagrad.core.plans.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, cast, constant, fma, minimum, require, where
from numbagrad.ops.elementwise.pointwise import TensorLike, pointwise
from numbagrad.ops.reduce.planning import require_floating
from numbagrad.ops.registry import op
from numbagrad.ops.sort.searchsorted import bucketize
from numbagrad.return_types import Histogram, named_result
from numbagrad.runtime.jit.kernel import Kernel
from numbagrad.symbols import as_index

_TALLY = Kernel("reduce.counting.tally")
_SHARE, _MAX_SHARES = 16384, 32
_Histogram, _Histogramdd = named_result("histogram", Histogram), named_result("histogramdd", Histogram)


@primitive(settings=2)
def _tally(plan: Plan, bins: Ref, weights: Ref | None, size: int, dtype: dtypes.dtype) -> Ref:
    """The count, or total weight, of each bin from 0 to `size`. Elements whose bin is outside that range are left out.

    Totals are kept in 64 bits, as float32 would stop counting at 2**24.
    """
    if weights and weights.shape != bins.shape:
        raise RuntimeError(f"weights should have the input's shape {list(bins.shape)}, but have {list(weights.shape)}")
    shares = max(min(bins.numel // max(_SHARE, 16 * size), _MAX_SHARES), 1)  # parts of the input, counted apart
    stride = size + 16  # padded, so that the totals of two shares have no cache line in common
    totals = plan.empty((shares, stride), dtypes.float64 if weights else dtypes.int64)
    bins = plan.contiguous(bins, dtypes.int32 if bins.dtype.itemsize < 8 else dtypes.int64)
    weights = weights and plan.contiguous(weights, dtypes.promote_types(weights.dtype, dtypes.float32))
    sizes = bins.numel, -(-bins.numel // shares), size, stride
    plan.launch(_TALLY, bins, weights, totals, sizes, writes=(totals,), items=shares, work=0.6 * bins.numel + size)
    if shares == 1:
        return plan.contiguous(totals.view((size,)), dtype)
    summed = plan.loop(plan.empty((size,), totals.dtype), lambda x: x, totals.narrow(1, 0, size), reduction="sum")
    return plan.contiguous(summed, dtype)


@primitive()
def _greatest_label(plan: Plan, labels: Ref) -> Ref:
    """The largest of a vector of non-negative integers, or -1 if it is empty."""

    def checked(label: Expr) -> Expr:
        return require(label >= 0, label, RuntimeError, "bincount(): every label must be non-negative")

    plan.name = "bincount"
    if labels.dtype.is_floating_point or labels.dtype is dtypes.bool:
        raise NotImplementedError(f"bincount() counts integer labels, and is not implemented for {labels.dtype}")
    if labels.ndim != 1:
        raise RuntimeError(f"bincount(): the labels must be a vector, but have shape {list(labels.shape)}")
    if not labels.numel:
        return plan.full((), -1, dtypes.int64)
    return plan.loop(plan.empty((), labels.dtype), checked, labels, reduction="max")


@op()
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, ..., max(input) occurs in a vector of non-negative integers.

    With `weights`, each occurrence adds its weight in place of 1. Zeros pad the result to `minlength`.

    >>> numbagrad.tensor([3, 0, 3, 1]).bincount()
    tensor([1, 1, 0, 2])
    """
    if minlength < 0:
        raise RuntimeError(f"bincount(): minlength must not be negative, but is {minlength}")
    size = max(_greatest_label(input).item() + 1, minlength)
    if weights is None or not input.numel():
        return _tally(input, None, size, dtypes.int64)
    dtype = dtypes.float32 if weights.dtype is dtypes.float32 else dtypes.float64
    return _tally(input, weights if weights.dtype is dtype else weights.to(dtype), size, dtype)


def _widened(low: Expr, high: Expr, margin: Expr | float) -> tuple[Expr, Expr]:
    """Check that a range is finite and in order, and add a margin either side if it is a single point."""
    low = require(
        (abs(low) < math.inf) & (abs(high) < math.inf), low, RuntimeError, "a histogram's range is not finite"
    )
    low = require(~(low > high), low, RuntimeError, "a histogram's range ends below its start")
    return where(low.eq(high), low - margin, low), where(low.eq(high), high + margin, high)


@pointwise()
def _even_bin(x: Expr, low: Expr, high: Expr, bins: Expr) -> Expr:
    low, high = _widened(low, high, 1)
    return cast(where((x >= low) & (x <= high), minimum((x - low) * bins / (high - low), bins - 1), -1), "int32")


def _check_bins(name: str, x: Tensor, bins: int) -> None:
    require_floating(name, x.dtype, NotImplementedError)
    if not 0 < bins < 2**31:
        raise RuntimeError(f"{name}(): bins must be from 1 to 2**31 - 1, but got {bins}")


def _extent(x: Tensor) -> tuple[TensorLike, TensorLike]:
    return x.detach().aminmax() if x.numel() else (0.0, 1.0)


@op()
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Counts of the elements in `bins` equal bins from `min` to `max`, in the input's dtype.

    Elements outside the range and NaNs are left out. If `min == max`, as by default, the range is that of the data.
    """
    _check_bins("histc", input, bins)
    input = input.detach() if input.requires_grad else input
    places = _even_bin.call(input, *(_extent(input) if min == max else (min, max)), bins)
    return _tally(places, None, bins, input.dtype)


@primitive(settings=2)
def _even_edges(plan: Plan, low: Ref | Scalar, high: Ref | Scalar, bins: int, dtype: dtypes.dtype) -> Ref:
    def edge(*inputs: Expr) -> Expr:
        """Each half is measured from its own end, so that both ends are exact."""
        low, high, i, count = [cast(x, dtype.arithmetic.name) for x in inputs]
        low, high = _widened(low, high, 0.5)
        step = (high - low) / count
        return where(2 * i < count, fma(step, i, low), fma(step, i - count, high))

    return plan.loop(plan.empty((bins + 1,), dtype), edge, low, high, Index((1,)), Immediate(bins, int))


@pointwise(masks=(1,))
def _bin_between(edges_passed: Expr, at_end: Expr) -> Expr:
    return edges_passed - where(at_end, 2, constant(1, edges_passed.dtype))


@op()
def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """The named pair (hist, bin_edges): how many elements fall in each bin, and the edges, which are one more.

    `bins` is a vector of rising edges, or a number of equal bins over `range`, by default that of the data. A bin
    holds its left edge, and the last one its right edge too. With `weight`, which has the input's shape, an element
    adds its weight in place of 1. `density` scales the result so that its integral over the bins is 1.

    >>> hist, edges = numbagrad.tensor([0.0, 1.0, 2.0, 4.0, 4.0]).histogram(2)
    >>> hist, edges
    (tensor([2., 3.]), tensor([0., 2., 4.]))
    """
    places, edges = _binned(input, bins, range)
    counts = _tally(places, weight, len(edges) - 1, input.dtype)
    return _Histogram((counts / counts.sum() / edges.diff() if density else counts, edges))


def _binned(input: Tensor, bins: int | Tensor, range: Sequence[float] | None) -> tuple[Tensor, Tensor]:
    """Each element's bin, which is out of range if it has none, and the edges."""
    if isinstance(bins, Tensor):
        if range is not None:
            raise TypeError(f"histogram(): a range ({range}) cannot be given together with the bins' edges")
        if bins.ndim != 1 or bins.dtype is not input.dtype:
            raise RuntimeError(f"histogram(): the edges must be a vector of {input.dtype}, but are {bins._layout}")
        _check_bins("histogram", input, len(bins) - 1)
        edges = bins.clone()
    else:
        _check_bins("histogram", input, bins)
        low, high = _extent(input) if range is None else range
        edges = _even_edges(low, high, bins, input.dtype)
    return _bin_between.call(bucketize(input, edges, out_int32=True, right=True), input == edges[-1]), edges


@op(method=False)
def histogramdd(
    input: Tensor,
    bins: int | Sequence[int] | Sequence[Tensor],
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> tuple[Tensor, tuple[Tensor, ...]]:
    """`histogram` of points whose coordinates lie along the last dim. `range` has two ends for each coordinate."""
    columns = input.unbind(-1) if input.ndim > 1 else ()
    each = bins if isinstance(bins, Sequence) else [as_index(bins)] * len(columns)
    if not columns or len(each) != len(columns) or (range is not None and len(range) != 2 * len(columns)):
        raise RuntimeError(
            f"histogramdd: points of shape {list(input.shape)} need bins and a range for each coordinate"
        )
    axes = [_binned(x, each[i], range and range[2 * i : 2 * i + 2]) for i, x in enumerate(columns)]
    places, volumes = input.new_zeros((), dtype=dtypes.int64), input.new_ones(())
    for own, edges in axes:
        is_inside = (places >= 0) & (own >= 0) & (own < len(edges) - 1)
        places = (places * (len(edges) - 1) + own.long()).where(is_inside, -1)
        volumes = volumes.unsqueeze(-1) * edges.diff()
    counts = _tally(places, weight, volumes.numel(), input.dtype).view(volumes.shape)
    return _Histogramdd((counts / counts.sum() / volumes if density else counts, tuple([x for _, x in axes])))  # type: ignore[arg-type,return-value]
