"""Pooling of ([batch], channels, *size), over one, two or three axes."""

from collections.abc import Callable
from typing import Any

from numbagrad.core.tensor import Tensor
from numbagrad.ops import pooling
from numbagrad.ops.convolution.geometry import Sizes

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d", "max_pool1d", "max_pool2d", "max_pool3d",
]  # fmt: skip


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

    functions: list[Callable[..., Any]] = [max_pool, avg_pool, adaptive_max_pool, adaptive_avg_pool]
    for function in functions:
        function.__name__ = function.__qualname__ = f"{function.__name__}{rank}d"
    return functions


max_pool1d, avg_pool1d, adaptive_max_pool1d, adaptive_avg_pool1d = _of_rank(1)
max_pool2d, avg_pool2d, adaptive_max_pool2d, adaptive_avg_pool2d = _of_rank(2)
max_pool3d, avg_pool3d, adaptive_max_pool3d, adaptive_avg_pool3d = _of_rank(3)
