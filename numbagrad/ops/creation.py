"""New tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbagrad.core import dtypes
from numbagrad.core.layout import Shape, layout_of
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import primitive
from numbagrad.core.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor, wrap
from numbagrad.ops.registry import method, op
from numbagrad.runtime import storage


@primitive(settings=3)
def _new(plan: Plan, value: Scalar | None, shape: Shape, strides: Shape | None, dtype: dtypes.dtype) -> Ref:
    out = plan.allocate(layout_of(shape, dtype, strides))
    return plan.assign(out, value) if value else out


@method()
def new_empty_strided(self: Tensor, size: Sequence[int], stride: Sequence[int] | None) -> Tensor:
    return _new(None, size, stride, self._layout.dtype)


@method()
def new_zeros(self: Tensor, size: Sequence[int]) -> Tensor:
    return _new(0, size, None, self._layout.dtype)


@method()
def new_ones(self: Tensor, size: Sequence[int]) -> Tensor:
    return _new(1, size, None, self._layout.dtype)


@op(method=False)
def from_numpy(ndarray: NDArray[Any]) -> Tensor:
    """A tensor on an array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"expected np.ndarray (got {type(ndarray).__name__})")
    dtype = dtypes.from_numpy(ndarray.dtype)
    if not ndarray.dtype.isnative:
        raise ValueError("given numpy array has byte order different from the native byte order: convert it first")
    if any(stride < 0 or stride % dtype.itemsize for stride in ndarray.strides):
        raise ValueError(f"the array's strides {ndarray.strides} are negative or not whole elements: copy() it first")
    layout = layout_of(ndarray.shape, dtype, [stride // dtype.itemsize for stride in ndarray.strides])
    # Holding a view of our own stops the array from being resized under us.
    memory = storage.borrow(ndarray.ctypes.data, layout.span, ndarray.view(), ndarray.flags.writeable)
    return wrap(memory, 0, layout, Tensor)
