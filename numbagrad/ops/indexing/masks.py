"""Ops whose shape depends on which elements of a mask are set."""

import math
from typing import Any

from numbagrad.core import dtypes
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Shape, broadcast_shapes
from numbagrad.core.plans.loop import Immediate
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, cast, floor
from numbagrad.ops.elementwise.complex_parts import view_as_complex, view_as_real
from numbagrad.ops.indexing import moves
from numbagrad.ops.indexing.selection import Slices, select
from numbagrad.ops.registry import op
from numbagrad.ops.shape.concatenate import cat
from numbagrad.runtime.jit.kernel import Kernel

_COUNT, _FIND = Kernel("indexing.masks.count_true"), Kernel("indexing.masks.find_true")
_DEAL = Kernel("indexing.masks.deal")
_BLOCK = 4096


def _counted(plan: Plan, x: Ref) -> tuple[Ref, Ref]:
    """x as a contiguous bool mask, and the number of true elements in each block of it."""
    mask, blocks = plan.contiguous(x, dtypes.bool), -(-x.numel // _BLOCK)
    counts = plan.empty((blocks,), dtypes.int64)
    arguments = (counts, moves.as_bytes(mask), x.numel, _BLOCK)
    plan.launch(_COUNT, *arguments, writes=[counts], items=blocks, work=0.05 * x.numel)
    return mask, counts


@primitive()
def _count(plan: Plan, x: Ref) -> tuple[Ref, Ref, Ref]:
    mask, counts = _counted(plan, x)
    return mask, counts, plan.loop(plan.empty((), dtypes.int64), lambda n: n, counts, reduction="sum")


@primitive(settings=2)
def _find(plan: Plan, mask: Ref, counts: Ref, total: int, flat: bool) -> Ref:
    positions = plan.empty((total,), dtypes.int64)
    arguments = (positions, total, counts, moves.as_bytes(mask), mask.numel, _BLOCK)
    plan.launch(_FIND, *arguments, writes=[positions], items=counts.numel, work=0.5 * mask.numel)
    return positions if flat else _unravelled(plan, positions, mask.shape)


def flat_nonzero(x: Tensor) -> Tensor:
    """The row-major positions of the elements that are not zero."""
    mask, counts, total = _count(x)
    return _find(mask, counts, total.item(), True)


def _unravelled(plan: Plan, positions: Ref, shape: Shape) -> Ref:
    if len(shape) == 1:
        return positions.view((positions.numel, 1))
    out = plan.empty((positions.numel, len(shape)), dtypes.int64)
    for axis, extent in enumerate(shape):
        column, block = out.view(positions.shape, (len(shape),), axis), math.prod(shape[axis + 1 :])
        sizes = [Immediate(size, float) for size in (block, block * extent, extent)]
        plan.loop(column, _coordinate, positions, *sizes)
    return out


def _coordinate(position: Expr, block: Expr, outer_block: Expr, extent: Expr) -> Expr:
    """Positions are exact in float64, whose division vectorises."""
    position = cast(position, "float64")
    return floor(position / block) - floor(position / outer_block) * extent


def coordinates(x: Tensor) -> tuple[Tensor, ...]:
    """For each axis, where along it the nonzero elements are."""
    return (flat_nonzero(x),) if x.ndim <= 1 else argwhere(x).unbind(1)


@op()
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The int64 coordinates of the n elements that are not zero, as (n, input.ndim), in row-major order.

    `as_tuple` gives a vector for each dim instead, which can be used as an index.

    >>> x = numbagrad.tensor([[0, 5], [6, 7]])
    >>> x.nonzero().tolist()
    [[0, 1], [1, 0], [1, 1]]
    >>> x.nonzero(as_tuple=True)
    (tensor([0, 1, 1]), tensor([1, 0, 1]))
    """
    return coordinates(input) if as_tuple else argwhere(input)


@op()
def argwhere(input: Tensor) -> Tensor:
    """The int64 coordinates of the n elements that are not zero, as (n, input.ndim). See `nonzero`."""
    mask, counts, total = _count(input)
    return _find(mask, counts, total.item(), False)


@op()
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """The first `size` rows of `nonzero`, with rows of `fill_value` after them if there are too few."""
    found = argwhere(input)[:size]
    return cat([found, found.new_full((size - len(found), input.ndim), fill_value)])


def _with_mask(name: str, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    if mask._layout.dtype is not dtypes.bool:
        raise RuntimeError(f"{name}: the mask must be bool, but is {mask.dtype}")
    if x._layout.shape == mask._layout.shape:
        return x, mask
    shape = broadcast_shapes(x._layout.shape, mask._layout.shape)
    return x.expand(shape), mask.expand(shape)


@op()
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where a bool mask is true, in row-major order. The two broadcast together."""
    input, mask = _with_mask("masked_select", input, mask)
    return select(input.reshape(-1), flat_nonzero(mask), "masked_select", Slices, 0)


@primitive()
def _masked_scatter(plan: Plan, x: Ref, mask: Ref, source: Ref) -> Ref:
    if source.dtype is not x.dtype:
        raise RuntimeError(f"masked_scatter: the source is {source.dtype}, but the input is {x.dtype}")

    def error(_: int) -> RuntimeError:
        return RuntimeError(f"masked_scatter: the source has {source.numel} elements, and the mask has more ones")

    plan.save(mask, source_shape=source.shape)
    out, (flags, counts) = plan.assign(plan.empty(x.shape, x.dtype), x), _counted(plan, mask)
    target, values = moves.as_bits(out), moves.as_bits(plan.contiguous(source))
    arguments = (target, values, source.numel, counts, moves.as_bytes(flags), x.numel, _BLOCK)
    plan.launch(_DEAL, *arguments, writes=[target], items=counts.numel, work=0.5 * x.numel, error=error)
    return out


@reverse_of(_masked_scatter)
def _masked_scatter_reverse(needs: Needs, grad: Tensor, mask: Tensor, *, source_shape: Shape) -> Gradients:
    to_source = None
    if needs[2]:
        used = masked_select(grad, mask)
        to_source = cat([used, used.new_zeros(math.prod(source_shape) - len(used))]).view(source_shape)
    return grad.masked_fill(mask, 0) if needs[0] else None, None, to_source


@op(inplace=True)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy in which the places where a bool mask is true take the elements of `source`, one after another.

    Both go in row-major order. The mask broadcasts with the input, and `source` needs at least as many elements as
    there are such places.

    >>> numbagrad.tensor([1, 2, 3]).masked_scatter(numbagrad.tensor([True, False, True]), numbagrad.tensor([7, 8, 9]))
    tensor([7, 2, 8])
    """
    input, mask = _with_mask("masked_scatter", input, mask)
    if input.is_complex() and source.dtype is input.dtype:
        parts = masked_scatter(view_as_real(input), mask.unsqueeze(-1), view_as_real(source))
        return view_as_complex(parts)
    return _masked_scatter(input, mask, source)
