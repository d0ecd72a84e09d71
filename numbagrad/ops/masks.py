"""Ops whose shape depends on which elements of a mask are set."""

import math
from typing import Any

from numbagrad.core import dtypes
from numbagrad.core.layout import Shape, broadcast_shapes
from numbagrad.core.loop import Number
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import primitive
from numbagrad.core.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.kernels.expr import Expr, cast, floor
from numbagrad.ops import moves
from numbagrad.ops.registry import op
from numbagrad.ops.selection import Slices, place, select
from numbagrad.runtime.kernel import Kernel

_COUNT, _FIND = Kernel("indexing.count_true"), Kernel("indexing.find_true")
_BLOCK = 4096


@primitive()
def _count(plan: Plan, x: Ref) -> tuple[Ref, Ref, Ref]:
    """A contiguous mask, how many of each block of it are set, and how many in all."""
    mask, blocks = plan.contiguous(x, dtypes.bool), -(-x.numel // _BLOCK)
    counts = plan.empty((blocks,), dtypes.int64)
    arguments = (counts, moves.as_bytes(mask), x.numel, _BLOCK)
    plan.launch(_COUNT, *arguments, writes=[counts], items=blocks, work=0.05 * x.numel)
    return mask, counts, plan.loop(plan.empty((), dtypes.int64), lambda n: n, counts, reduction="sum")


@primitive(settings=1)
def _find(plan: Plan, mask: Ref, counts: Ref, total: int) -> Ref:
    out = plan.empty((total,), dtypes.int64)
    arguments = (out, total, counts, moves.as_bytes(mask), mask.numel, _BLOCK)
    plan.launch(_FIND, *arguments, writes=[out], items=counts.numel, work=0.5 * mask.numel)
    return out


def flat_nonzero(x: Tensor) -> Tensor:
    """The row-major positions of the elements that are not zero."""
    mask, counts, total = _count(x)
    return _find(mask, counts, total.item())


@primitive(settings=1)
def _unravel(plan: Plan, positions: Ref, shape: Shape) -> Ref:
    if len(shape) == 1:
        return plan.copy(positions).view((positions.numel, 1))
    out = plan.empty((positions.numel, len(shape)), dtypes.int64)
    for axis, extent in enumerate(shape):
        column, block = out.view(positions.shape, (len(shape),), axis), math.prod(shape[axis + 1 :])
        plan.loop(
            column, _coordinate, positions, Number(block, float), Number(block * extent, float), Number(extent, float)
        )
    return out


def _coordinate(position: Expr, block: Expr, outer_block: Expr, extent: Expr) -> Expr:
    """Positions are exact in float64, whose division vectorises."""
    position = cast(position, "float64")
    return floor(position / block) - floor(position / outer_block) * extent


def coordinates(x: Tensor) -> tuple[Tensor, ...]:
    """For each axis, where along it the nonzero elements are."""
    if x.ndim <= 1:
        return (flat_nonzero(x),)
    found = _unravel(flat_nonzero(x), x._layout.shape)
    return tuple([found[:, axis] for axis in range(x.ndim)])


@op()
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    return coordinates(input) if as_tuple else argwhere(input)


@op()
def argwhere(input: Tensor) -> Tensor:
    return _unravel(flat_nonzero(input), input._layout.shape)


def _with_mask(name: str, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    if mask.dtype is not dtypes.bool:
        raise RuntimeError(f"{name}: expected BoolTensor for mask, but got {mask.dtype}")
    if x._layout.shape == mask._layout.shape:
        return x, mask
    shape = broadcast_shapes(x._layout.shape, mask._layout.shape)
    return x.expand(shape), mask.expand(shape)


@op()
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    input, mask = _with_mask("masked_select", input, mask)
    return select(input.reshape(-1), flat_nonzero(mask), "masked_select", Slices, 0)


@op(inplace=True)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    input, mask = _with_mask("masked_scatter", input, mask)
    positions = flat_nonzero(mask)
    if source.numel() < len(positions):
        raise RuntimeError(
            f"masked_scatter: the source has {source.numel()} elements, and the mask {len(positions)} ones"
        )
    values = source.reshape(-1)[: len(positions)]
    return place(input.reshape(-1), values, positions, "masked_scatter", Slices, 0, "set", False).view(input.shape)
