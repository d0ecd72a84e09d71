"""Sums and means."""

from typing import Any

from numbagrad.core import dtypes
from numbagrad.core.formula import compute
from numbagrad.core.layout import Dims, Shape, broadcast_shapes, padded, wrap_dims
from numbagrad.core.loop import Store
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import primitive
from numbagrad.core.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.kernels.expr import cast, variable
from numbagrad.ops.registry import method, op
from numbagrad.ops.views import sizes_from


def reduced(plan: Plan, shape: Shape, dim: Dims, keepdim: bool, dtype: dtypes.dtype) -> tuple[Ref, Ref]:
    """A reduction's result: with its reduced axes kept, for the loop, and as the caller asked for it."""
    axes = wrap_dims(dim, len(shape))
    kept = plan.empty(tuple([1 if axis in axes else n for axis, n in enumerate(shape)]), dtype)
    return kept, kept if keepdim else kept.view(tuple([n for axis, n in enumerate(shape) if axis not in axes]))


def _total(plan: Plan, x: Ref, target: Ref, reduction: str) -> None:
    value = cast(cast(variable(0, x.dtype.name), target.dtype.name), target.dtype.arithmetic.name)
    compute(plan, x.shape, [x], Store(target, value, reduction))


@primitive(settings=3)
def _sum(plan: Plan, x: Ref, dim: Dims, keepdim: bool, dtype: dtypes.dtype | None) -> Ref:
    target, result = reduced(
        plan, x.shape, dim, keepdim, dtype or (x.dtype if x.dtype.is_floating_point else dtypes.int64)
    )
    _total(plan, x, target, "sum")
    return result


@primitive(settings=3)
def _mean(plan: Plan, x: Ref, dim: Dims, keepdim: bool, dtype: dtypes.dtype | None) -> Ref:
    if not (dtype or x.dtype).is_floating_point:
        raise RuntimeError(f"mean(): the dtype must be floating point, but is {dtype or x.dtype}")
    target, result = reduced(plan, x.shape, dim, keepdim, dtype or x.dtype)
    _total(plan, x, target, "mean")
    return result


@primitive(settings=1)
def _sum_to_size(plan: Plan, x: Ref, shape: Shape) -> Ref:
    if broadcast_shapes(shape, x.shape) != x.shape:
        raise RuntimeError(f"size {list(shape)} is not expandable to size {list(x.shape)}")
    result = plan.empty(shape, x.dtype if x.dtype.is_floating_point else dtypes.int64)
    _total(plan, x, result.view(padded(shape, x.ndim)), "sum")
    return result


@op()
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    return _sum(input, dim, keepdim, dtype)


@op()
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    return _mean(input, dim, keepdim, dtype)


@method()
def sum_to_size(self: Tensor, *size: Any) -> Tensor:
    shape = tuple(sizes_from(size))
    return self if shape == self._layout.shape else _sum_to_size(self, shape)
