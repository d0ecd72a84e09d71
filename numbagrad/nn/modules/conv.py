"""Convolution layers, from ([batch], in_channels, *size) to ([batch], out_channels, *new size)."""

import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numbagrad
from numbagrad.core.layout import Shape
from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.nn import functional as F
from numbagrad.nn import init
from numbagrad.nn.modules.module import Module
from numbagrad.nn.modules.utils import repeated, unusual
from numbagrad.ops.convolution.geometry import Sizes, reach

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Module):
    """The parameters and settings. Programs subclass it, so its arguments are PyTorch's, with sizes as tuples."""

    weight: Parameter
    bias: Parameter

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Shape, stride: Shape, padding: Any, dilation: Shape,
        transposed: bool, output_padding: Shape, groups: int, bias: bool, padding_mode: str, device: Any = None,
        dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.padding, self.padding_mode = padding, padding_mode
        self.transposed, self.output_padding = transposed, output_padding
        self._check_settings()
        first, second = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        self.weight = Parameter(numbagrad.empty((first, second // groups, *kernel_size), device=device, dtype=dtype))
        self.register_parameter("bias", Parameter(self.weight.new_empty((out_channels,))) if bias else None)
        self.reset_parameters()

    def _check_settings(self) -> None:
        if self.groups <= 0 or self.in_channels % self.groups or self.out_channels % self.groups:
            raise ValueError(
                f"groups must be positive, and divide in_channels and out_channels, but they are {self.groups}, "
                f"{self.in_channels} and {self.out_channels}"
            )
        if isinstance(self.padding, str) and self.padding not in ("same", "valid"):
            raise ValueError(f"Invalid padding string {self.padding!r}, should be 'same' or 'valid'")
        if self.padding == "same" and max(self.stride) > 1:
            raise ValueError("padding='same' is not supported for strided convolutions")
        if self.padding_mode not in (modes := _PADDING_MODES[: 1 if self.transposed else None]):
            raise ValueError(f"padding_mode must be one of {modes}, but got padding_mode={self.padding_mode!r}")

    def reset_parameters(self) -> None:
        init.uniform_by_fan_in(self.weight, self.bias, math.prod(self.weight.shape[1:]))

    @property
    def _reversed_padding_repeated_twice(self) -> Shape:
        """The padding as `pad` takes it."""
        if isinstance(self.padding, str):
            added = [(span - 1) * (self.padding == "same") for span in reach(self.kernel_size, self.dilation)]
        else:
            added = [2 * amount for amount in self.padding]
        return tuple([side for total in added[::-1] for side in (total // 2, total - total // 2)])

    def extra_repr(self) -> str:
        zeros, ones = (0,) * len(self.kernel_size), (1,) * len(self.kernel_size)
        return ", ".join(
            [
                f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}",
                *unusual(self, padding=zeros, dilation=ones, output_padding=zeros, groups=1),
                *["bias=False"] * (self.bias is None),
                *unusual(self, padding_mode="zeros"),
            ]
        )


class _Conv(_ConvNd):
    _rank: ClassVar[int]
    _function: ClassVar[Any]

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes | str = 0,
        dilation: Sizes = 1, groups: int = 1, bias: bool = True, padding_mode: str = "zeros", device: Any = None,
        dtype: Any = None,
    ) -> None:  # fmt: skip
        each = functools.partial(repeated, count=self._rank)
        window = each(kernel_size), each(stride), padding if isinstance(padding, str) else each(padding), each(dilation)
        super().__init__(in_channels, out_channels, *window, False, each(0), groups, bias, padding_mode, device, dtype)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode), 0
        return self._function(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_Conv):
    """Convolution over ([batch], in_channels, length)."""

    _rank, _function = 1, staticmethod(F.conv1d)


class Conv2d(_Conv):
    """Convolution over ([batch], in_channels, height, width)."""

    _rank, _function = 2, staticmethod(F.conv2d)


class Conv3d(_Conv):
    """Convolution over ([batch], in_channels, depth, height, width)."""

    _rank, _function = 3, staticmethod(F.conv3d)


class _ConvTransposeNd(_ConvNd):
    def _output_padding(
        self, input: Tensor, output_size: Sequence[int] | None, stride: Shape, padding: Shape, kernel_size: Shape,
        num_spatial_dims: int, dilation: Shape | None = None,
    ) -> Shape:  # fmt: skip
        """What gives the output that size."""
        if output_size is None:
            return self.output_padding
        rank = num_spatial_dims
        if len(output_size) not in (rank, input.ndim):
            raise ValueError(f"output_size must have {rank} or {input.ndim} elements, but is {list(output_size)}")
        axes = zip(input.shape[-rank:], stride, padding, reach(kernel_size, dilation or (1,) * rank), strict=True)
        least = [(n - 1) * step - 2 * edge + span for n, step, edge, span in axes]
        extra = tuple([size - n for size, n in zip(output_size[-rank:], least, strict=True)])
        if not all(0 <= amount < step for amount, step in zip(extra, stride, strict=True)):
            raise ValueError(
                f"requested an output size of {list(output_size)}, but it must be {least} plus less than the stride"
            )
        return extra


class _ConvTranspose(_ConvTransposeNd):
    _rank: ClassVar[int]
    _function: ClassVar[Any]

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes = 0,
        output_padding: Sizes = 0, groups: int = 1, bias: bool = True, dilation: Sizes = 1, padding_mode: str = "zeros",
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        each = functools.partial(repeated, count=self._rank)
        window = each(kernel_size), each(stride), each(padding), each(dilation), True, each(output_padding)
        super().__init__(in_channels, out_channels, *window, groups, bias, padding_mode, device, dtype)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        stride, padding, dilation = self.stride, self.padding, self.dilation
        extra = self._output_padding(input, output_size, stride, padding, self.kernel_size, self._rank, dilation)
        return self._function(input, self.weight, self.bias, stride, padding, extra, self.groups, dilation)


class ConvTranspose1d(_ConvTranspose):
    """The transpose of `Conv1d`: a stride makes the output longer."""

    _rank, _function = 1, staticmethod(F.conv_transpose1d)


class ConvTranspose2d(_ConvTranspose):
    """The transpose of `Conv2d`: a stride makes the output larger."""

    _rank, _function = 2, staticmethod(F.conv_transpose2d)


class ConvTranspose3d(_ConvTranspose):
    """The transpose of `Conv3d`: a stride makes the output larger."""

    _rank, _function = 3, staticmethod(F.conv_transpose3d)
