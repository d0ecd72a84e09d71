"""Basic indexing: the view that integers, slices, None and an ellipsis describe.

Its plan leaves out where it starts, so `x[i]` has one plan for every i. The start is added to the view afterwards.
"""

import math
from typing import Any, TypeAlias

from numbagrad.core import dtypes
from numbagrad.core.layout import Shape
from numbagrad.core.observer import current as observed
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import primitive
from numbagrad.core.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor
from numbagrad.ops import moves

# What becomes of each leading axis: DROP, a length, or (length, step). None adds an axis.
Cuts: TypeAlias = tuple[int | tuple[int, int] | None, ...]
DROP = -1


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


@primitive(settings=2)
def _index(plan: Plan, x: Ref, corner: Scalar, cuts: Cuts, planned_corner: int) -> Ref:
    shape = x.shape

    def rule(needs: Any, grad: Tensor, corner: int) -> tuple[Tensor]:
        return (_index_backward(grad, corner, cuts, shape, corner if observed() else None),)

    plan.derive(rule, corner)
    plan.reusable = True
    return _cut(x, cuts, planned_corner)


@primitive(settings=3)
def _index_backward(plan: Plan, grad: Ref, corner: Scalar, cuts: Cuts, shape: Shape, planned_corner: int | None) -> Ref:
    whole, block = plan.full(shape, 0, grad.dtype), math.prod(shape[len(cuts) - cuts.count(None) :])
    part = _cut(whole, cuts, planned_corner or 0)
    if planned_corner is None:
        index = plan.assign(plan.empty((), dtypes.int64), corner)
        moves.write(plan, whole, moves.Route(part.strides, index, block, whole.numel), grad, "set")
    else:
        plan.assign(part, grad)
    plan.derive(lambda needs, grad, corner: (_view(grad.contiguous(), cuts, corner, corner * block),), corner)
    plan.reusable = True
    return whole


def _view(x: Tensor, cuts: Cuts, corner: int, start: int) -> Tensor:
    if observed():  # an observer must see the whole truth in the plan
        return _index(x, corner, cuts, corner)
    view = _index(x, corner, cuts, 0)
    if start:
        view._offset += start * x._layout.dtype.itemsize
    return view


def row(x: Tensor, index: int) -> Tensor:
    layout = x._layout
    if not layout.ndim:
        raise IndexError("invalid index of a 0-dim tensor. Use `tensor.item()` to convert a 0-dim tensor to a number")
    extent = layout.shape[0]
    if not -extent <= index < extent:
        raise moves.out_of_range(index, 0, extent)
    index %= extent
    return _view(x, (DROP,), index, index * layout.strides[0])


def rows(x: Tensor, item: slice) -> Tensor:
    layout = x._layout
    if not layout.ndim or item.step is not None:
        return window(x, (item,))
    first, stop, _ = item.indices(layout.shape[0])
    return _view(x, (stop - first if stop > first else 0,), first, first * layout.strides[0])


def window(x: Tensor, items: Any) -> Any:
    """The view, or None if an item is not one of the plain kinds."""
    layout = x._layout
    shape, strides, ndim = layout.shape, layout.strides, layout.ndim
    cuts: list[Any] = []
    axis = corner = start = 0
    for item in items:
        kind = type(item)
        if kind is slice and axis < ndim:
            extent = shape[axis]
            first, stop, step = item.indices(extent)
            if step == 1:
                cuts.append(stop - first if stop > first else 0)
            elif step > 0:
                cuts.append((len(range(first, stop, step)), step))
            else:
                raise ValueError(f"step must be greater than zero, but is {step}")
        elif kind is int and axis < ndim:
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
                if type(other) is int or type(other) is slice:
                    named += 1
                elif other is not None and other is not Ellipsis:
                    return None
            skipped = shape[axis : axis + max(ndim - named, 0)]
            cuts += skipped
            axis, corner = axis + len(skipped), corner * math.prod(skipped)
            continue
        elif kind is int or kind is slice:
            raise IndexError(f"too many indices for tensor of dimension {ndim}")
        else:
            return None
        axis, corner, start = axis + 1, corner * extent + first, start + first * strides[axis]
    return _view(x, tuple(cuts), corner, start)
