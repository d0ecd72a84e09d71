"""What the planners of convolution, pooling and resampling share: sizes, dtypes and orders in memory."""

from numbagrad.core import dtypes
from numbagrad.core.device import CHANNELS_LAST, is_in_format, layout_in_format
from numbagrad.core.layout import Shape, layout_following
from numbagrad.core.plan import Plan
from numbagrad.core.steps import Ref
from numbagrad.runtime import host


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def evenly(count: int, limit: int) -> int:
    """The size of the pieces when `count` is cut into as few as `limit` allows."""
    return ceil_div(count, ceil_div(count, max(limit, 1)))


def lanes_of(dtype: dtypes.dtype) -> int:
    return host.VECTOR_BYTES // dtype.itemsize


def spread(length: int, dtype: dtypes.dtype) -> int:
    """A stride for rows of this length: an odd number of cache lines, so that they fall into every cache set."""
    line = 64 // dtype.itemsize
    return (ceil_div(length, line) | 1) * line


def working_dtype(dtype: dtypes.dtype) -> dtypes.dtype:
    """Kernels for images exist in float32, float64 and int64."""
    return dtype.arithmetic if dtype.is_floating_point else dtypes.int64


def is_channels_last(x: Ref) -> bool:
    """Whether the axes lie in that order, even with gaps, and not in the usual one as well."""
    if x.layout.contiguous or x.ndim not in CHANNELS_LAST:
        return False
    dense = layout_following(x.shape, x.dtype, [x.layout])
    return not dense.contiguous and is_in_format(dense, CHANNELS_LAST[x.ndim])


def empty_images(plan: Plan, shape: Shape, dtype: dtypes.dtype, channels_last: bool) -> Ref:
    return plan.allocate(layout_in_format(shape, dtype, CHANNELS_LAST[len(shape)] if channels_last else None))


def as_images(plan: Plan, x: Ref, dtype: dtypes.dtype, channels_last: bool) -> Ref:
    """In this dtype and order, by a copy if it is not so already."""
    if not channels_last:
        return plan.contiguous(x, dtype)
    fits = x.dtype is dtype and is_in_format(x.layout, CHANNELS_LAST[x.ndim])
    return x if fits else plan.assign(empty_images(plan, x.shape, dtype, True), x)
