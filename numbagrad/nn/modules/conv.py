"""Convolution layers, from ([batch], in_channels, *size) to ([batch], out_channels, *new size)."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numbagrad
from numbagrad.core.layout import Shape
from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.nn import functional as F
from numbagrad.nn import init
from numbagrad.nn.modules.module import Module
from numbagrad.nn.modules.utils import repeated
from numbagrad.ops.convolution.geometry import Sizes, reach

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Module):
    _rank: ClassVar[int]
    _function: ClassVar[Any]
    transposed = False
    weight: Parameter
    bias: Parameter

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.groups, self.padding_mode = (
            in_channels,
            out_channels,
            groups,
            padding_mode,
        )
        self.kernel_size, self.stride, self.dilation = (
            repeated(x, self._rank) for x in (kernel_size, stride, dilation)
        )
        self.padding: Any = padding if isinstance(padding, str) else repeated(padding, self._rank)
        self.output_padding = (0,) * self._rank
        self._check_settings()
        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = Parameter(
            numbagrad.empty((first, second // groups, *self.kernel_size), device=device, dtype=dtype)
        )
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
        inputs = math.prod(self.weight.shape[1:])
        bound = 1 / math.sqrt(inputs) if inputs else 0
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._rank, (1,) * self._rank
        usual = {
            "kernel_size": None,
            "stride": None,
            "padding": zeros,
            "dilation": ones,
            "output_padding": zeros,
            "groups": 1,
        }
        shown = [f"{name}={getattr(self, name)}" for name, value in usual.items() if getattr(self, name) != value]
        shown += ["bias=False"] * (self.bias is None) + [f"padding_mode={self.padding_mode}"] * (
            self.padding_mode != "zeros"
        )
        return ", ".join([str(self.in_channels), str(self.out_channels), *shown])


class _Conv(_ConvNd):
    def _edges(self) -> Shape:
        """The padding as `pad` takes it."""
        if isinstance(self.padding, str):
            added = [(span - 1) * (self.padding == "same") for span in reach(self.kernel_size, self.dilation)]
        else:
            added = [2 * amount for amount in self.padding]
        return tuple([side for total in added[::-1] for side in (total // 2, total - total // 2)])

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._edges(), self.padding_mode), 0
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
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = repeated(output_padding, self._rank)

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> Shape:
        if len(output_size) not in (self._rank, input.ndim):
            raise ValueError(f"output_size must have {self._rank} or {input.ndim} elements, but is {list(output_size)}")
        axes = zip(
            input.shape[-self._rank :], self.stride, self.padding, reach(self.kernel_size, self.dilation), strict=True
        )
        least = [(n - 1) * stride - 2 * padding + span for n, stride, padding, span in axes]
        extra = tuple([size - n for size, n in zip(output_size[-self._rank :], least, strict=True)])
        if not all(0 <= amount < stride for amount, stride in zip(extra, self.stride, strict=True)):
            raise ValueError(
                f"requested an output size of {list(output_size)}, but it must be {least} plus less than the stride"
            )
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._padding_for(input, output_size)
        return self._function(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of `Conv1d`: a stride makes the output longer."""

    _rank, _function = 1, staticmethod(F.conv_transpose1d)


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of `Conv2d`: a stride makes the output larger."""

    _rank, _function = 2, staticmethod(F.conv_transpose2d)


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of `Conv3d`: a stride makes the output larger."""

    _rank, _function = 3, staticmethod(F.conv_transpose3d)
