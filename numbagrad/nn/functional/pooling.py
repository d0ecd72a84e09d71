"""Pooling of ([batch], channels, *size), over one, two or three axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.core.device import channels_last
from numbagrad.core.tensor import Tensor
from numbagrad.ops.nn import pooling
from numbagrad.ops.nn.convolution.geometry import Sizes
from numbagrad.ops.nn.images import is_channels_last

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]  # fmt: skip


def _each(size: Sizes, rank: int) -> tuple[int, ...]:
    sizes = tuple(size) if isinstance(size, Sequence) else (size,)
    return sizes * rank if len(sizes) == 1 else sizes


def _unpooled_size(*axes: Sequence[int], output_size: Sequence[int] | None) -> list[int]:
    """`axes` are the pooled sizes, the window, the strides and the padding."""
    usual = [(n - 1) * stride + window - 2 * padding for n, window, stride, padding in zip(*axes, strict=True)]
    if output_size is None:
        return usual
    size = list(output_size[2:] if len(output_size) == len(usual) + 2 else output_size)
    if len(size) != len(usual) or any(abs(a - b) >= stride for a, b, stride in zip(size, usual, axes[2], strict=True)):
        raise ValueError(f"invalid output_size {list(output_size)}: it must be within a stride of {usual}")
    return size


def _of_rank(rank: int) -> list[Callable[..., Any]]:
    def max_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The largest element of each window and, if asked for, its position within its plane."""
        return pooling.max_pool(input, rank, return_indices, kernel_size, stride, padding, dilation, ceil_mode)

    def avg_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """The mean of each window."""
        return pooling.avg_pool(
            input, rank, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
        )

    def adaptive_max_pool(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        """Max pooling with the windows that give `output_size`."""
        return pooling.adaptive_max_pool(input, rank, return_indices, output_size)

    def adaptive_avg_pool(input: Tensor, output_size: Any) -> Tensor:
        """Average pooling with the windows that give `output_size`."""
        return pooling.adaptive_avg_pool(input, rank, output_size)

    def lp_pool(
        input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> Tensor:
        """The p-th root of the sum of each window's p-th powers."""
        if not norm_type:
            raise ValueError(f"norm_type must not be zero, but is {norm_type}")
        if math.isinf(norm_type):
            sign = math.copysign(1, norm_type)
            return sign * max_pool(sign * input.abs(), kernel_size, stride, ceil_mode=ceil_mode)
        means = avg_pool(input.pow(norm_type), kernel_size, stride, 0, ceil_mode)
        # The root's slope at 0 is infinite. Here it is 0.
        return (means.where(means != 0, 0) * math.prod(_each(kernel_size, rank))).pow(1 / norm_type)

    def max_unpool(
        input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:  # fmt: skip
        """Put maxima back where `max_pool` found them, among zeros."""
        if input.ndim - rank not in (1, 2) or indices.shape != input.shape:
            raise RuntimeError(f"cannot unpool {rank} axes of {list(input.shape)} with indices {list(indices.shape)}")
        window = (_each(x, rank) for x in (kernel_size, stride or kernel_size, padding))
        size = _unpooled_size(input.shape[-rank:], *window, output_size=output_size)
        planes = input.new_zeros((*input.shape[:-rank], math.prod(size)))
        result = planes.scatter_(-1, indices.flatten(-rank), input.flatten(-rank)).unflatten(-1, size)
        return result.to(memory_format=channels_last) if rank == 2 and is_channels_last(input._layout) else result

    functions: list[Callable[..., Any]] = [
        max_pool,
        avg_pool,
        adaptive_max_pool,
        adaptive_avg_pool,
        lp_pool,
        max_unpool,
    ]
    for function in functions:
        function.__name__ = function.__qualname__ = f"{function.__name__}{rank}d"
    return functions


max_pool1d, avg_pool1d, adaptive_max_pool1d, adaptive_avg_pool1d, lp_pool1d, max_unpool1d = _of_rank(1)
max_pool2d, avg_pool2d, adaptive_max_pool2d, adaptive_avg_pool2d, lp_pool2d, max_unpool2d = _of_rank(2)
max_pool3d, avg_pool3d, adaptive_max_pool3d, adaptive_avg_pool3d, lp_pool3d, max_unpool3d = _of_rank(3)
