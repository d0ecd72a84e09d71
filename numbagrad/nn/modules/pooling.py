"""Pooling layers. Each applies the function of the same name in `nn.functional`."""

from collections.abc import Sequence
from typing import Any

from numbagrad.core.tensor import Tensor
from numbagrad.nn import functional as F
from numbagrad.nn.modules.module import Module
from numbagrad.nn.modules.utils import rank_among, repeated, showing
from numbagrad.ops.nn.convolution.geometry import Sizes

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
]  # fmt: skip


class _MaxPoolNd(Module):
    extra_repr = showing("kernel_size", "stride", "padding", "dilation", "ceil_mode")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, kernel_size if stride is None else stride, padding
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode


class _AvgPoolNd(Module):
    extra_repr = showing("kernel_size", "stride", "padding")


class _AvgPoolWithDivisor(_AvgPoolNd):
    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
        count_include_pad: bool = True, divisor_override: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, kernel_size if stride is None else stride, padding
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override


class _AdaptiveMaxPoolNd(Module):
    extra_repr = showing("output_size")

    def __init__(self, output_size: int | Sequence[int | None], return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices


class _AdaptiveAvgPoolNd(Module):
    extra_repr = showing("output_size")

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        super().__init__()
        self.output_size = output_size


class _LPPoolNd(Module):
    extra_repr = showing("norm_type", "kernel_size", "stride", "ceil_mode")

    def __init__(
        self, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size, self.stride, self.ceil_mode = norm_type, kernel_size, stride, ceil_mode


class _MaxUnpoolNd(Module):
    extra_repr = showing("kernel_size", "stride", "padding")

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        rank = rank_among(self, MaxUnpool1d, MaxUnpool2d, MaxUnpool3d)
        window = (kernel_size, kernel_size if stride is None else stride, padding)
        self.kernel_size, self.stride, self.padding = (repeated(x, rank) for x in window)


class MaxPool1d(_MaxPoolNd):
    """The maximum of each window of ([N], C, L). The options and the output's size are as in `MaxPool2d`."""

    def forward(self, input: Tensor) -> Any:
        return F.max_pool1d(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode, self.return_indices
        )


class MaxPool2d(_MaxPoolNd):
    """The maximum of each window of ([N], C, H, W). Each size is one number, or one for each axis.

    `stride` defaults to `kernel_size`, `padding` counts as -inf, and `dilation` is the step within a window. An axis of
    length n gives this many windows, rounded down, or up with `ceil_mode`:

        (n + 2 * padding - dilation * (kernel_size - 1) - 1) / stride + 1

    With `return_indices`, it also returns where each maximum lies in its flattened plane.

    >>> values, indices = nn.MaxPool2d(2, return_indices=True)(numbagrad.arange(8.0).view(1, 2, 4))
    >>> values.tolist(), indices.tolist()
    ([[[5.0, 7.0]]], [[[5, 7]]])
    """

    def forward(self, input: Tensor) -> Any:
        return F.max_pool2d(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode, self.return_indices
        )


class MaxPool3d(_MaxPoolNd):
    """The maximum of each window of ([N], C, D, H, W). The options and the output's size are as in `MaxPool2d`."""

    def forward(self, input: Tensor) -> Any:
        return F.max_pool3d(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode, self.return_indices
        )


class AvgPool1d(_AvgPoolNd):
    """The mean of each window of ([N], C, L). The options and the output's size are as in `AvgPool2d`."""

    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:  # fmt: skip
        super().__init__()
        window = (kernel_size, kernel_size if stride is None else stride, padding)
        self.kernel_size, self.stride, self.padding = (repeated(x, 1) for x in window)
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool1d(input, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad)


class AvgPool2d(_AvgPoolWithDivisor):
    """The mean of each window of ([N], C, H, W). Each size is one number, or one for each axis.

    `stride` defaults to `kernel_size`. An axis of length n gives `(n + 2 * padding - kernel_size) / stride + 1`
    windows, rounded down, or up with `ceil_mode`. Padding is zeros, which count towards the mean only with
    `count_include_pad`. If `divisor_override` is given, each window's sum is divided by that instead.
    """

    def forward(self, input: Tensor) -> Tensor:
        window = (self.kernel_size, self.stride, self.padding, self.ceil_mode)
        return F.avg_pool2d(input, *window, self.count_include_pad, self.divisor_override)


class AvgPool3d(_AvgPoolWithDivisor):
    """The mean of each window of ([N], C, D, H, W). The options and the output's size are as in `AvgPool2d`."""

    def forward(self, input: Tensor) -> Tensor:
        window = (self.kernel_size, self.stride, self.padding, self.ceil_mode)
        return F.avg_pool3d(input, *window, self.count_include_pad, self.divisor_override)


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """Max pooling from ([N], C, L) to ([N], C, *output_size). See `AdaptiveMaxPool2d`."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool1d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """Max pooling from ([N], C, H, W) to ([N], C, *output_size), with the windows of `AdaptiveAvgPool2d`.

    With `return_indices`, it also returns where each maximum lies in its flattened plane.
    """

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool2d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """Max pooling from ([N], C, D, H, W) to ([N], C, *output_size). See `AdaptiveMaxPool2d`."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool3d(input, self.output_size, self.return_indices)


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """Average pooling from ([N], C, L) to ([N], C, *output_size). See `AdaptiveAvgPool2d`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool1d(input, self.output_size)


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """Average pooling from ([N], C, H, W) to ([N], C, *output_size), whatever H and W are.

    `output_size` is one number, or one for each axis, where None keeps the input's. From length n to m, window i runs
    from `floor(i * n / m)` up to `ceil((i + 1) * n / m)`.

    >>> nn.AdaptiveAvgPool2d((None, 2))(numbagrad.tensor([[[1.0, 2.0, 4.0]]])).tolist()
    [[[1.5, 3.0]]]
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(input, self.output_size)


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """Average pooling from ([N], C, D, H, W) to ([N], C, *output_size). See `AdaptiveAvgPool2d`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool3d(input, self.output_size)


class LPPool1d(_LPPoolNd):
    """`sum(x ** p) ** (1 / p)` over each window of ([N], C, L), with p = `norm_type`. See `LPPool2d`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.lp_pool1d(input, float(self.norm_type), self.kernel_size, self.stride, self.ceil_mode)


class LPPool2d(_LPPoolNd):
    """`sum(x ** p) ** (1 / p)` over each window of ([N], C, H, W), with p = `norm_type`.

    The windows are those of `AvgPool2d` with no padding. Where `ceil_mode` leaves one short, its sum is scaled up to
    the full size.
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.lp_pool2d(input, float(self.norm_type), self.kernel_size, self.stride, self.ceil_mode)


class LPPool3d(_LPPoolNd):
    """`sum(x ** p) ** (1 / p)` over each window of ([N], C, D, H, W), with p = `norm_type`. See `LPPool2d`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.lp_pool3d(input, float(self.norm_type), self.kernel_size, self.stride, self.ceil_mode)


class MaxUnpool1d(_MaxUnpoolNd):
    """Puts the maxima that `MaxPool1d` found in ([N], C, L) back at their indices. See `MaxUnpool2d`."""

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return F.max_unpool1d(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool2d(_MaxUnpoolNd):
    """Puts the maxima that `MaxPool2d` found back at their indices, among zeros.

    Call it with the values and the indices, both ([N], C, H, W). An axis of length n becomes
    `(n - 1) * stride - 2 * padding + kernel_size` long, unless the call gives `output_size`.
    """

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return F.max_unpool2d(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool3d(_MaxUnpoolNd):
    """Puts the maxima that `MaxPool3d` found in ([N], C, D, H, W) back at their indices. See `MaxUnpool2d`."""

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return F.max_unpool3d(input, indices, self.kernel_size, self.stride, self.padding, output_size)
