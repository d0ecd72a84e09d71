"""What the planners of convolution, pooling and resampling share: sizes, dtypes and orders in memory."""

from numbagrad.core import dtypes
from numbagrad.core.device import CHANNELS_LAST
from numbagrad.core.layout import Layout, Shape, layout_of, strides_in_order
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.steps import Ref
from numbagrad.runtime import host
from numbagrad.symbols import greater


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def evenly(count: int, limit: int) -> int:
    """The size of the pieces when `count` is cut into as few as `limit` allows."""
    return ceil_div(count, ceil_div(count, greater(limit, 1)))


def lanes_of(dtype: dtypes.dtype) -> int:
    """How many elements one SIMD vector holds."""
    return host.VECTOR_BYTES // dtype.itemsize


def padded_stride(length: int, dtype: dtypes.dtype) -> int:
    """A stride for rows of this length: an odd number of cache lines, so that they fall into every cache set."""
    line = 64 // dtype.itemsize
    return (ceil_div(length, line) | 1) * line


def working_dtype(dtype: dtypes.dtype) -> dtypes.dtype:
    """Kernels for images exist in float32, float64 and int64."""
    return dtype.arithmetic if dtype.is_floating_point else dtypes.int64


def is_channels_last(x: Ref | Layout) -> bool:
    """Whether PyTorch would give this order to what it makes from `x`.

    The axes must lie in that order, perhaps with gaps. Those of size 1 count too, so `x` may be contiguous as well.
    """
    shape, strides = x.shape, x.strides
    if len(shape) not in CHANNELS_LAST or not 0 < strides[1] <= strides[-1] or 0 in shape:
        return False
    reach = 0
    for axis in _innermost_first(len(shape))[:-1]:
        if strides[axis] < reach:
            return False
        reach = strides[axis] * shape[axis]
    return strides[1] != reach <= strides[0]


def _innermost_first(ndim: int) -> Shape:
    return (1, *range(ndim - 1, 1, -1), 0)


def images_layout(shape: Shape, dtype: dtypes.dtype, channels_last: bool) -> Layout:
    return layout_of(shape, dtype, strides_in_order(shape, _innermost_first(len(shape))) if channels_last else None)


def empty_images(plan: Plan, shape: Shape, dtype: dtypes.dtype, channels_last: bool) -> Ref:
    return plan.allocate(images_layout(shape, dtype, channels_last))


def as_images(plan: Plan, x: Ref, dtype: dtypes.dtype, channels_last: bool) -> Ref:
    """`x` in this dtype and order in memory, by a copy if it is not so already."""
    if not channels_last:
        return plan.contiguous(x, dtype)
    wanted = images_layout(x.shape, dtype, True)
    if x.dtype is dtype and x.permute(*_innermost_first(x.ndim)[::-1]).layout.contiguous:
        return x.view(x.shape, wanted.strides)
    return plan.assign(plan.allocate(wanted), x)
