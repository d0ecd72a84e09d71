"""Basic indexing: the view that integers, slices, None and an ellipsis describe.

Its plan leaves out where it starts, so `x[i]` has one plan for every i. The start is added to the view afterwards.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from numbagrad.core import dtypes
from numbagrad.core.device import contiguous_format
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Layout, Shape, wrap_dim
from numbagrad.core.observer import current as observed
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor
from numbagrad.ops.indexing import moves
from numbagrad.ops.registry import op
from numbagrad.symbols import IntSymbol, as_index
from numbagrad.symbols import current as on_tape

# What becomes of each leading axis: DROP, a length, or (length, step). None adds an axis.
Cuts: TypeAlias = tuple[int | tuple[int, int] | None, ...]
DROP = -1
_BASIC = frozenset((int, IntSymbol, slice))  # the items that take an axis


def _cut(x: Ref, cuts: Cuts, corner: int) -> Ref:
    """`corner` numbers the first element, in row-major order over the axes that are cut."""
    kept: list[tuple[int, int]] = []
    axis = 0
    for cut in cuts:
        if cut is None:
            kept.append((1, x.shape[axis] * x.strides[axis] if axis < x.ndim else 1))
            continue
        length, step = cut if isinstance(cut, tuple) else (cut, 1)
        if length != DROP:
            kept.append((length, step * x.strides[axis]))
        axis += 1
    shape, strides = tuple([n for n, _ in kept]) + x.shape[axis:], tuple([s for _, s in kept]) + x.strides[axis:]
    start = 0
    for i in reversed(range(axis)):
        corner, position = divmod(corner, x.shape[i] or 1)
        start += position * x.strides[i]
    return x.view(shape, strides, start)


def _block(shape: Shape, cuts: Cuts) -> int:
    """How many elements the axes that are not cut hold."""
    return math.prod(shape[len(cuts) - cuts.count(None) :])


@primitive(settings=2)
def _index(plan: Plan, x: Ref, corner: Scalar, cuts: Cuts, planned_corner: int) -> Ref:
    plan.save(corner, cuts=cuts, shape=x.shape, block=_block(x.shape, cuts))
    plan.reusable, plan.add_to = True, _index_add_to
    return _cut(x, cuts, planned_corner)


@reverse_of(_index)
def _index_reverse(needs: Needs, grad: Tensor, corner: int, *, cuts: Cuts, shape: Shape) -> Gradients:
    return (_index_backward(grad, corner, cuts, shape, corner if observed() else None),)


def _index_add_to(total: Tensor, grad: Tensor, corner: int, *, cuts: Cuts, block: int) -> None:
    _view(total, cuts, corner, corner * block).add_(grad)


@primitive(settings=3)
def _index_backward(plan: Plan, grad: Ref, corner: Scalar, cuts: Cuts, shape: Shape, planned_corner: int | None) -> Ref:
    whole, block = plan.full(shape, 0, grad.dtype), _block(shape, cuts)
    part = _cut(whole, cuts, planned_corner or 0)
    if planned_corner is None:
        index = plan.assign(plan.empty((), dtypes.int64), corner)
        moves.write(plan, whole, moves.Route(part.strides, index, block, whole.numel), grad, "set")
    else:
        plan.assign(part, grad)
    plan.save(corner, cuts=cuts, block=block)
    plan.reusable = True
    return whole


@reverse_of(_index_backward)
def _index_backward_reverse(needs: Needs, grad: Tensor, corner: int, *, cuts: Cuts, block: int) -> Gradients:
    return (_view(grad.contiguous(), cuts, corner, corner * block),)


def _view(x: Tensor, cuts: Cuts, corner: int, start: int) -> Tensor:
    """The view that `cuts` describes. `corner` is as in `_cut`, and `start` is its offset from x's, in elements."""
    if (watching := observed()) and not watching.reads_offsets:  # forward mode repeats the plan on a tangent
        return _index(x, corner, cuts, corner)
    view = _index(x, corner, cuts, 0)
    if start:
        view._offset += start * x._layout.dtype.itemsize
    return view


def _bounds(item: slice, extent: int) -> tuple[int, int, int]:
    """`slice.indices`, which would pin symbols."""

    def clamped(given: object, default: int) -> int:
        position = default if given is None else as_index(given)
        return max(position + extent, 0) if position < 0 else min(position, extent)

    *_, step = slice(None, None, item.step).indices(0)
    return clamped(item.start, 0), clamped(item.stop, extent), step


def row(x: Tensor, index: int) -> Tensor:
    """`x[index]`, for an int."""
    layout = x._layout
    if not layout.ndim:
        raise IndexError("a 0-dim tensor has no dim to index: item() gives its number")
    extent = layout.shape[0]
    if not -extent <= index < extent:
        raise moves.out_of_range(index, 0, extent)
    index %= extent
    return _view(x, (DROP,), index, index * layout.strides[0])


def rows(x: Tensor, item: slice) -> Tensor:
    """`x[item]`, for a slice."""
    layout = x._layout
    if not layout.ndim or item.step is not None:
        return window(x, (item,))
    first, stop, _ = (_bounds if on_tape() else slice.indices)(item, layout.shape[0])
    return _view(x, (stop - first if stop > first else 0,), first, first * layout.strides[0])


def window(x: Tensor, items: Sequence[Any]) -> Any:
    """`x[items]` as a view, or None if an item is not an int, a slice, None or an ellipsis."""
    layout = x._layout
    shape, strides, ndim = layout.shape, layout.strides, layout.ndim
    cuts: list[int | tuple[int, int] | None] = []
    axis = corner = start = 0
    bounds = _bounds if on_tape() else slice.indices
    for item in items:
        kind = type(item)
        if kind is slice and axis < ndim:
            extent = shape[axis]
            first, stop, step = bounds(item, extent)
            if step == 1:
                cuts.append(stop - first if stop > first else 0)
            elif step > 0:
                cuts.append((-((first - stop) // step) if stop > first else 0, step))
            else:
                raise ValueError(f"a slice's step must be positive, but is {step}: flip() reverses a dim")
        elif (kind is int or kind is IntSymbol) and axis < ndim:
            extent = shape[axis]
            if not -extent <= item < extent:
                raise moves.out_of_range(item, axis, extent)
            first = item % extent
            cuts.append(DROP)
        elif item is None:
            cuts.append(None)
            continue
        elif item is Ellipsis:
            named = 0
            for other in items:
                if type(other) in _BASIC:
                    named += 1
                elif other is not None and other is not Ellipsis:
                    return None
            skipped = shape[axis : axis + max(ndim - named, 0)]
            cuts += skipped
            axis, corner = axis + len(skipped), corner * math.prod(skipped)
            continue
        elif kind in _BASIC:
            raise IndexError(f"too many indices: the tensor's shape is {list(shape)}")
        else:
            return None
        axis, corner, start = axis + 1, corner * extent + first, start + first * strides[axis]
    return _view(x, tuple(cuts), corner, start)


def axis_of(x: Ref | Layout, dim: int, name: str) -> int:
    """`wrap_dim`, for the op of this name, which refuses a 0-d tensor."""
    if not x.ndim:
        error = RuntimeError if name in ("narrow", "split") else IndexError
        raise error(f"{name}(): a 0-dim tensor has no dim {dim}")
    return dim if type(dim) is int and 0 <= dim < x.ndim else wrap_dim(dim, x.ndim)


@op()
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of the slice at `index` along `dim`, without that dim. `x.select(1, i)` is `x[:, i]`."""
    layout, index = input._layout, as_index(index)
    axis = axis_of(layout, dim, "select")
    extent = layout.shape[axis]
    if not -extent <= index < extent:
        raise IndexError(f"select(): index {index} is out of range: dim {axis} has size {extent}")
    index %= extent
    return _view(input, (*layout.shape[:axis], DROP), index, index * layout.strides[axis])


@op()
def narrow(input: Tensor, dim: int, start: int | Tensor, length: int) -> Tensor:
    """A view of `length` slices along `dim`, from `start`. `x.narrow(1, i, n)` is `x[:, i : i + n]`.

    A negative `start` counts from the end. Unlike a slice, a range that passes the end is an error.
    """
    if type(start) is not int:
        if isinstance(start, Tensor) and (start.numel() != 1 or start.dtype.is_inexact or start.dtype is dtypes.bool):
            raise RuntimeError(f"start must be one integer, not {start._layout}")
        start = as_index(start)
    layout, length = input._layout, as_index(length)
    axis = axis_of(layout, dim, "narrow")
    extent = layout.shape[axis]
    if not -extent <= start <= extent:
        raise IndexError(f"narrow(): start {start} is out of range: dim {axis} has size {extent}")
    start += extent if start < 0 else 0
    if not 0 <= length <= extent - start:
        raise RuntimeError(f"narrow(): cannot take {length} slices from {start} on, as dim {axis} has size {extent}")
    return _view(input, (*layout.shape[:axis], length), start, start * layout.strides[axis])


@op()
def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`narrow`, as a contiguous copy."""
    return narrow(input, dim, start, length).clone(memory_format=contiguous_format)
