"""Convolution layers, from ([batch], in_channels, *size) to ([batch], out_channels, *new size)."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.device import DeviceLike
from numbagrad.core.layout import Shape
from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.nn import functional as F
from numbagrad.nn import init
from numbagrad.nn.modules.module import Module
from numbagrad.nn.modules.utils import rank_among, repeated, unusual
from numbagrad.ops.nn.convolution.geometry import Sizes, reach

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Module):
    """The parameters and settings. Programs subclass it, so its arguments are PyTorch's, with sizes as tuples."""

    weight: Parameter
    bias: Parameter

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Shape, stride: Shape, padding: Any, dilation: Shape,
        transposed: bool, output_padding: Shape, groups: int, bias: bool, padding_mode: str, device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.padding, self.padding_mode = padding, padding_mode
        self.transposed, self.output_padding = transposed, output_padding
        _check_settings(self)
        self._reversed_padding_repeated_twice = _sides(self)
        first, second = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        self.weight = Parameter(numbagrad.empty((first, second // groups, *kernel_size), device=device, dtype=dtype))
        if bias:
            self.bias = Parameter(numbagrad.empty((out_channels,), device=device, dtype=dtype))
        else:
            self.register_parameter("bias", None)
        self.reset_parameters()

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        vars(self).setdefault("padding_mode", "zeros")
        vars(self).setdefault("_reversed_padding_repeated_twice", _sides(self))  # version 0.1 did not keep it

    def reset_parameters(self) -> None:
        """Draw the parameters uniformly from within 1 / sqrt(n) of zero, where n is the size of `weight[0]`."""
        init.uniform_by_fan_in(self.weight, self.bias, math.prod(self.weight.shape[1:]))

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


def _check_settings(layer: _ConvNd) -> None:
    if layer.groups <= 0 or layer.in_channels % layer.groups or layer.out_channels % layer.groups:
        raise ValueError(
            f"groups must be positive, and divide in_channels and out_channels, but they are {layer.groups}, "
            f"{layer.in_channels} and {layer.out_channels}"
        )
    if isinstance(layer.padding, str) and layer.padding not in ("same", "valid"):
        raise ValueError(f"padding must be sizes, 'same' or 'valid', but got {layer.padding!r}")
    if layer.padding == "same" and max(layer.stride) > 1:
        raise ValueError(f"padding='same' needs a stride of 1, but got {layer.stride}")
    if layer.padding_mode not in (modes := _PADDING_MODES[: 1 if layer.transposed else None]):
        raise ValueError(f"{type(layer).__name__} has the padding modes {modes}, and not {layer.padding_mode!r}")


def _sides(layer: _ConvNd) -> Shape:
    """The padding as `pad` takes it."""
    if isinstance(layer.padding, str):
        added = [(span - 1) * (layer.padding == "same") for span in reach(layer.kernel_size, layer.dilation)]
    else:
        added = [2 * amount for amount in layer.padding]
    return tuple([side for total in added[::-1] for side in (total // 2, total - total // 2)])


# The `__init__` of all three ranks. It is not in a base class, since subclasses expect
# `super(Conv2d, self).__init__` to be that of `_ConvNd`.
def _init(
    self: _ConvNd, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1, bias: bool = True, padding_mode: str = "zeros", device: DeviceLike = None,
    dtype: dtypes.dtype | None = None,
) -> None:  # fmt: skip
    each, start = _rank_and_base(self, Conv1d, Conv2d, Conv3d)
    window = each(kernel_size), each(stride), padding if isinstance(padding, str) else each(padding), each(dilation)
    start(in_channels, out_channels, *window, False, each(0), groups, bias, padding_mode, device=device, dtype=dtype)


def _rank_and_base(layer: _ConvNd, *classes: Any) -> tuple[Callable[[Sizes], Shape], Callable[..., None]]:
    """A function that repeats a size for each of the layer's axes, and the `__init__` of its class's base."""
    rank = rank_among(layer, *classes)
    return functools.partial(repeated, count=rank), super(classes[rank - 1], layer).__init__


def _convolve(
    function: Callable[..., Tensor], layer: _ConvNd, input: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    padding = layer.padding
    if layer.padding_mode != "zeros":
        input, padding = F.pad(input, layer._reversed_padding_repeated_twice, layer.padding_mode), 0
    return function(input, weight, bias, layer.stride, padding, layer.dilation, layer.groups)


class Conv1d(_ConvNd):
    """Convolution from ([N], in_channels, L) to ([N], out_channels, L_out).

    `weight` is (out_channels, in_channels / groups, K) and `bias` is (out_channels,). `Conv2d` has the formula, the
    options and the output's size.
    """

    __init__ = _init

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return _convolve(F.conv1d, self, input, weight, bias)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv2d(_ConvNd):
    """Convolution from ([N], in_channels, H, W) to ([N], out_channels, H_out, W_out). The kernel is not flipped.

        output[o, p] = bias[o] + sum over c and k of weight[o, c, k] * padded[c, p * stride + k * dilation]
        H_out = (H + 2 * padding - dilation * (KH - 1) - 1) // stride + 1, and W_out likewise

    `weight` is (out_channels, in_channels / groups, KH, KW) and `bias` is (out_channels,). `groups` splits the channels
    into that many separate convolutions. Each size is one number, or one for each axis. `padding` may also be "valid",
    for none, or at stride 1 "same", to keep the size. `padding_mode` is "zeros", "reflect", "replicate" or "circular".

    >>> nn.Conv2d(3, 8, kernel_size=3, stride=2, padding=1)(numbagrad.ones(1, 3, 8, 8)).shape
    torch.Size([1, 8, 4, 4])
    """

    __init__ = _init

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return _convolve(F.conv2d, self, input, weight, bias)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv3d(_ConvNd):
    """Convolution from ([N], in_channels, D, H, W) to ([N], out_channels, D_out, H_out, W_out).

    `weight` is (out_channels, in_channels / groups, KD, KH, KW) and `bias` is (out_channels,). `Conv2d` has the
    formula, the options and the output's size.
    """

    __init__ = _init

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return _convolve(F.conv3d, self, input, weight, bias)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    def _output_padding(
        self, input: Tensor, output_size: Sequence[int] | None, stride: Shape, padding: Shape, kernel_size: Shape,
        num_spatial_dims: int, dilation: Shape | None = None,
    ) -> Shape:  # fmt: skip
        """The output padding that gives `output_size`, or the layer's own if that is None."""
        if output_size is None:
            return self.output_padding
        rank = num_spatial_dims
        if len(output_size) not in (rank, input.ndim):
            raise ValueError(f"output_size must have {rank} or {input.ndim} elements, but is {list(output_size)}")
        axes = zip(input.shape[-rank:], stride, padding, reach(kernel_size, dilation or (1,) * rank), strict=True)
        least = [(n - 1) * step - 2 * edge + span for n, step, edge, span in axes]
        extra = tuple([size - n for size, n in zip(output_size[-rank:], least, strict=True)])
        if not all(0 <= amount < step for amount, step in zip(extra, stride, strict=True)):
            raise ValueError(f"output_size is {list(output_size)}, but it must be {least} plus less than the stride")
        return extra


def _init_transposed(
    self: _ConvNd, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, bias: bool = True, dilation: Sizes = 1, padding_mode: str = "zeros",
    device: DeviceLike = None, dtype: dtypes.dtype | None = None,
) -> None:  # fmt: skip
    each, start = _rank_and_base(self, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d)
    window = each(kernel_size), each(stride), each(padding), each(dilation), True, each(output_padding)
    start(in_channels, out_channels, *window, groups, bias, padding_mode, device=device, dtype=dtype)


def _transposed_call(
    function: Callable[..., Tensor], rank: int, layer: _ConvTransposeNd, input: Tensor, size: Sequence[int] | None
) -> Tensor:
    stride, padding, dilation = layer.stride, layer.padding, layer.dilation
    extra = layer._output_padding(input, size, stride, padding, layer.kernel_size, rank, dilation)
    return function(input, layer.weight, layer.bias, stride, padding, extra, layer.groups, dilation)


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of `Conv1d`, from ([N], in_channels, L) to ([N], out_channels, L_out).

    `weight` is (in_channels, out_channels / groups, K) and `bias` is (out_channels,). `ConvTranspose2d` has the options
    and the output's size.
    """

    __init__ = _init_transposed

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return _transposed_call(F.conv_transpose1d, 1, self, input, output_size)


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of `Conv2d`, from ([N], in_channels, H, W) to ([N], out_channels, H_out, W_out).

    Each input element adds a scaled copy of the kernel to the output, `stride` from its neighbour's. Then `padding` is
    cut from both ends of each axis, and `output_padding` lengthens the far end:

        H_out = (H - 1) * stride - 2 * padding + dilation * (KH - 1) + 1 + output_padding, and W_out likewise

    A call may give `output_size` in place of `output_padding`. `weight` is (in_channels, out_channels / groups, KH, KW)
    and `bias` is (out_channels,). `padding_mode` must be "zeros".
    """

    __init__ = _init_transposed

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return _transposed_call(F.conv_transpose2d, 2, self, input, output_size)


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of `Conv3d`, from ([N], in_channels, D, H, W) to ([N], out_channels, D_out, H_out, W_out).

    `weight` is (in_channels, out_channels / groups, KD, KH, KW) and `bias` is (out_channels,). `ConvTranspose2d` has
    the options and the output's size.
    """

    __init__ = _init_transposed

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return _transposed_call(F.conv_transpose3d, 3, self, input, output_size)
