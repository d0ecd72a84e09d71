"""Views: other layouts of the same memory. Their plans have no steps."""

import math
from collections.abc import Sequence
from typing import Any

from numbagrad.core.layout import Layout, Shape, wrap_dim
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import primitive
from numbagrad.core.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ops.registry import method, op


def sizes_from(args: Sequence[Any]) -> Any:
    """`f(2, 3)` and `f((2, 3))` mean the same."""
    return args[0] if len(args) == 1 and isinstance(args[0], (tuple, list)) else args


def _inferred(shape: Shape, numel: int) -> Shape:
    known = math.prod([extent for extent in shape if extent != -1])
    if shape.count(-1) > 1:
        raise RuntimeError(f"only one dimension can be inferred, but the shape is {list(shape)}")
    if -1 in shape and not known and not numel:
        raise RuntimeError(f"cannot reshape tensor of 0 elements into shape {list(shape)}: -1 can be any value")
    result = tuple([numel // (known or 1) if extent == -1 else extent for extent in shape])
    if math.prod(result) != numel or min(shape, default=0) < -1:
        raise RuntimeError(f"shape '{list(shape)}' is invalid for input of size {numel}")
    return result


def reshaped_strides(layout: Layout, shape: Shape) -> Shape | None:
    """Strides that give a layout's elements, in order, in a new shape, if there are any."""
    runs: list[list[int]] = []  # evenly spaced stretches, innermost first, as [length, stride]
    for extent, stride in zip(layout.shape[::-1], layout.strides[::-1], strict=True):
        if runs and runs[-1][0] * runs[-1][1] == stride:
            runs[-1][0] *= extent
        elif extent != 1:
            runs.append([extent, stride])
    strides: list[int] = []
    left = step = 1
    for extent in shape[::-1]:
        if left == 1 and runs and (extent != 1 or not strides):
            left, step = runs.pop(0)
        if left % extent:
            return None
        strides.append(step)
        left, step = left // extent, step * extent
    return tuple(strides[::-1])


def reshaped(plan: Plan, x: Ref, shape: Shape) -> Ref:
    """A view if there is one, or else a copy, for use inside a planner."""
    strides = None if x.layout.contiguous else reshaped_strides(x.layout, shape)
    return x.view(shape, strides) if strides else plan.contiguous(x).view(shape)


@primitive(settings=2)
def _reshape(plan: Plan, x: Ref, shape: Shape, may_copy: bool) -> Ref:
    result = reshaped(plan, x, _inferred(shape, x.numel))
    if plan.steps and not may_copy:
        raise RuntimeError(
            f"view size {list(shape)} is not compatible with input tensor's size and stride ({x.layout}). "
            "Use .reshape(...) instead."
        )
    plan.derive(lambda needs, grad: (_reshape(grad, x.shape, True),))
    return result


@method()
def view(self: Tensor, *shape: Any) -> Tensor:
    return _reshape(self, sizes_from(shape), False)


@method()
def view_as(self: Tensor, other: Tensor) -> Tensor:
    return _reshape(self, other._layout.shape, False)


@op()
def reshape(input: Tensor, *shape: Any) -> Tensor:
    return _reshape(input, sizes_from(shape), True)


@primitive(settings=2)
def _transpose(plan: Plan, x: Ref, dim0: int, dim1: int) -> Ref:
    a, b = wrap_dim(dim0, x.ndim), wrap_dim(dim1, x.ndim)
    plan.derive(lambda needs, grad: (_transpose(grad, a, b),))
    return x.permute(*[b if axis == a else a if axis == b else axis for axis in range(x.ndim)])


@op("swapaxes swapdims")
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    return _transpose(input, dim0, dim1)


@primitive(settings=1)
def _expand(plan: Plan, x: Ref, sizes: Shape) -> Ref:
    extra = len(sizes) - x.ndim
    if extra < 0 or any(size not in (-1, n) and n != 1 for size, n in zip(sizes[extra:], x.shape, strict=True)):
        raise RuntimeError(
            f"The expanded size {list(sizes)} must match the existing size {list(x.shape)} at non-singleton dimensions"
        )
    plan.derive(lambda needs, grad: (grad,))
    return x.expand(
        sizes[:extra] + tuple([n if size == -1 else size for size, n in zip(sizes[extra:], x.shape, strict=True)])
    )


@method()
def expand(self: Tensor, *sizes: Any) -> Tensor:
    return _expand(self, sizes_from(sizes))
