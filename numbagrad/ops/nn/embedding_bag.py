"""Reductions over bags of a table's rows. A sum is linear, so it and its transpose are each other's derivative."""

import functools

from numbagrad.core import dtypes
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ops.indexing.moves import out_of_range
from numbagrad.ops.nn.embedding import lookup, over_frequency
from numbagrad.runtime.jit.kernel import Kernel
from numbagrad.runtime.threads import get_num_threads

_FLOATS = (dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64)
_SUMS = {dtype: Kernel("indexing.bags.sums", dtype=dtype.name) for dtype in _FLOATS}
_LARGEST = {dtype: Kernel("indexing.bags.largest", dtype=dtype.name) for dtype in _FLOATS}
_SPREAD = Kernel("indexing.bags.spread")


def _error(rows: int, status: int) -> Exception:
    if status % 2:
        return RuntimeError(
            f"embedding_bag: offsets must rise from 0 and stay within the input, but fail at {status // 2}"
        )
    return out_of_range(status // 2, 0, rows)


def _bags(plan: Plan, index: Ref, offsets: Ref, rows: int, padding: int | None) -> tuple[Ref | int, ...]:
    for name, x in (("input", index), ("offsets", offsets)):
        if x.dtype not in (dtypes.int32, dtypes.int64):
            raise RuntimeError(f"embedding_bag: {name} must be int32 or int64, not {x.dtype}")
    index, offsets = (plan.contiguous(x, dtypes.int64) for x in (index, offsets))
    return index, index.numel, offsets, offsets.numel, rows, -1 if padding is None else padding


def _table(plan: Plan, weight: Ref) -> tuple[Ref, int]:
    if weight.ndim != 2 or not weight.dtype.is_floating_point:
        raise RuntimeError(f"embedding_bag: the weight must be a floating-point matrix, but is {weight.layout}")
    weight = weight if weight.strides[1] == 1 else plan.copy(weight)
    return weight, weight.strides[0]


def _factors(plan: Plan, factors: Ref | None, like: Ref, out: Ref) -> tuple[Ref, bool]:
    if factors and factors.dtype is not like.dtype:
        raise RuntimeError(f"embedding_bag: per_sample_weights must be {like.dtype}, but are {factors.dtype}")
    return plan.contiguous(factors, out.dtype) if factors else out, factors is not None


def _work(index: Ref, width: int) -> float:
    return index.numel * (2 + width / 16)


@primitive(settings=4)
def bag_sums(
    plan: Plan,
    weight: Ref,
    index: Ref,
    offsets: Ref,
    factors: Ref | None,
    count: int,
    padding: int | None,
    mean: bool,
    by_frequency: bool,
) -> Ref:
    """The sum, or the mean, of the rows in each of the first `count` bags. A sum's terms may have `factors`."""
    plan.name, table = "embedding_bag", _table(plan, weight)
    (rows, width), settings = weight.shape, (padding, mean, by_frequency)
    out, error = plan.empty((count, width), weight.dtype.arithmetic), functools.partial(_error, rows)
    arguments = (
        table,
        _bags(plan, index, offsets, rows, padding),
        _factors(plan, factors, weight, out),
        mean,
        out,
        width,
    )
    plan.launch(_SUMS[weight.dtype], *arguments, writes=[out], items=count, work=_work(index, width), error=error)
    plan.save(weight if plan.needs[3] else None, index, offsets, factors, rows=rows, settings=settings)
    return plan.contiguous(out, weight.dtype)


@reverse_of(bag_sums)
def _bag_sums_reverse(
    needs: Needs,
    grad: Tensor,
    weight: Tensor,
    index: Tensor,
    offsets: Tensor,
    factors: Tensor | None,
    *,
    rows: int,
    settings: tuple[int | None, bool, bool],
) -> Gradients:
    padding, mean, by_frequency = settings
    total = _spread(grad, index, offsets, factors, rows, padding, mean) if needs[0] else None
    total = over_frequency(total, index.reshape(-1)) if by_frequency and total is not None else total
    return total, None, None, factors_gradient(weight, grad, index, offsets, padding) if needs[3] else None


@primitive(settings=3)
def _spread(
    plan: Plan, grad: Ref, index: Ref, offsets: Ref, factors: Ref | None, rows: int, padding: int | None, mean: bool
) -> Ref:
    plan.name, (count, width) = "embedding_bag_backward", grad.shape
    total, shares = plan.full((rows, width), 0, grad.dtype.arithmetic), get_num_threads() if width >= 32 else 1
    bags, given = _bags(plan, index, offsets, rows, padding), _factors(plan, factors, grad, total)
    arguments = plan.contiguous(grad, total.dtype), bags, given, mean, total, (count, width, shares)
    error = functools.partial(_error, rows)
    plan.launch(_SPREAD, *arguments, writes=[total], items=shares, work=_work(index, width), error=error)
    plan.save(grad if plan.needs[3] else None, index, offsets, factors, count=count, padding=padding, mean=mean)
    return plan.contiguous(total, grad.dtype)


@reverse_of(_spread)
def _spread_reverse(
    needs: Needs,
    grad: Tensor,
    sums: Tensor,
    index: Tensor,
    offsets: Tensor,
    factors: Tensor | None,
    *,
    count: int,
    padding: int | None,
    mean: bool,
) -> Gradients:
    total = bag_sums(grad, index, offsets, factors, count, padding, mean, False) if needs[0] else None
    return total, None, None, factors_gradient(grad, sums, index, offsets, padding) if needs[3] else None


def bag_of_each(index: Tensor, offsets: Tensor) -> Tensor:
    """The number of the bag that each index is in."""
    starts = offsets.new_zeros((index.numel() + 1,)).index_add_(0, offsets, offsets.new_ones(offsets.shape))
    return (starts[:-1].cumsum(0) - 1).view(index.shape)


def factors_gradient(table: Tensor, sums: Tensor, index: Tensor, offsets: Tensor, padding: int | None) -> Tensor:
    """Each index's row of `table` times its bag's row of `sums`. Those past the last bag get 0."""
    bags = bag_of_each(index, offsets)
    products = (lookup(table, index, None, False) * sums[bags.clamp_max(sums.shape[0] - 1)]).sum(-1)
    return products.masked_fill((bags >= sums.shape[0]) | (index == (-1 if padding is None else padding)), 0)


@primitive(settings=2)
def _largest(plan: Plan, weight: Ref, index: Ref, offsets: Ref, count: int, padding: int | None) -> Ref:
    plan.name, table = "embedding_bag", _table(plan, weight)
    (rows, width), integer = weight.shape, dtypes.int64 if weight.dtype is dtypes.float64 else dtypes.int32
    if rows >= 2**31:
        raise NotImplementedError(f"embedding_bag with mode='max' over 2**31 rows or more, such as {rows}")
    out, error = plan.empty((count, width), integer), functools.partial(_error, rows)
    arguments = table, _bags(plan, index, offsets, rows, padding), out, width
    plan.launch(_LARGEST[weight.dtype], *arguments, writes=[out], items=count, work=_work(index, width), error=error)
    return out


def bag_maxima(weight: Tensor, index: Tensor, offsets: Tensor, count: int, padding: int | None) -> Tensor:
    """The greatest of each column in each of the first `count` bags. The first row that has it gets the gradient."""
    rows = _largest(weight, index, offsets, count, padding)
    return weight.gather(0, rows.clamp_min(0)).masked_fill(rows < 0, 0)
