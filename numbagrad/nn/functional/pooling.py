"""Pooling of ([batch], channels, *size), over one, two or three axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.core.device import channels_last
from numbagrad.core.tensor import Tensor
from numbagrad.ops.images import is_channels_last
from numbagrad.ops.nn import pooling
from numbagrad.ops.nn.convolution.geometry import Sizes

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
        """The largest element of each window of ([batch], channels, *size).

        Sizes are one int, or one for each axis, and `stride` defaults to `kernel_size`. `padding` adds -inf at both
        ends, and `dilation` is the step within a window. An axis has floor((size + 2 * padding - span) / stride) + 1
        windows, where span = dilation * (kernel_size - 1) + 1. `ceil_mode` rounds that up, unless the extra window
        would start past the input's end.

        `return_indices` adds a second result: each maximum's position in its flattened channel.
        """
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
        """The mean of each window of ([batch], channels, *size). The windows are those of `max_pool`.

        The padding is zeros, which count towards a window's size if `count_include_pad`. `divisor_override` divides
        each sum in place of that size.
        """
        return pooling.avg_pool(
            input, rank, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
        )

    def adaptive_max_pool(input: Tensor, output_size: pooling.OutputSize, return_indices: bool = False) -> Any:
        """`max_pool` with the windows that give `output_size`, which are those of `adaptive_avg_pool`."""
        return pooling.adaptive_max_pool(input, rank, return_indices, output_size)

    def adaptive_avg_pool(input: Tensor, output_size: pooling.OutputSize) -> Tensor:
        """Average ([batch], channels, *size) to `output_size`: one int, or for each axis an int or None to keep it.

        From n elements to m, window i starts at floor(i * n / m) and ends before ceil((i + 1) * n / m).
        """
        return pooling.adaptive_avg_pool(input, rank, output_size)

    def lp_pool(
        input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> Tensor:
        """sum(x ** p) ** (1 / p) over each window of ([batch], channels, *size), where p is `norm_type`.

        The windows are those of `max_pool`. The sum of one that `ceil_mode` cuts short is scaled up to a whole one's.
        """
        if not norm_type:
            raise ValueError(f"norm_type must not be zero, but is {norm_type}")
        if math.isinf(norm_type):
            sign = math.copysign(1, norm_type)
            return sign * max_pool(sign * input.abs(), kernel_size, stride, ceil_mode=ceil_mode)
        means = avg_pool(input.pow(norm_type), kernel_size, stride, 0, ceil_mode)
        # `where` gives a window whose mean is 0 a gradient of 0, in place of the root's infinite slope.
        return (means.where(means != 0, 0) * math.prod(_each(kernel_size, rank))).pow(1 / norm_type)

    def max_unpool(
        input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:  # fmt: skip
        """Put maxima back among zeros, at the `indices` that `max_pool` returned with the same window.

        Each axis has size (n - 1) * stride + kernel_size - 2 * padding. Pooling gives n for other sizes too, and
        `output_size` chooses one of those.
        """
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
