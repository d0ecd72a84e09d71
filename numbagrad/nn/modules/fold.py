"""Layers that turn an image's windows into columns, and back."""

from numbagrad.core.tensor import Tensor
from numbagrad.nn import functional as F
from numbagrad.nn.modules.module import Module
from numbagrad.ops.nn.convolution.geometry import Sizes

__all__ = ["Fold", "Unfold"]


class _Windows(Module):
    def __init__(self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> None:
        super().__init__()
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, dilation={self.dilation}, padding={self.padding}, stride={self.stride}"


class Unfold(_Windows):
    """Copies each window of an image into a column: ([N], C, H, W) becomes ([N], C * KH * KW, windows).

    The windows are those of a `Conv2d` with the same settings, row by row.

    >>> nn.Unfold(2)(numbagrad.arange(6.0).view(1, 2, 3)).tolist()
    [[0.0, 1.0], [1.0, 2.0], [3.0, 4.0], [4.0, 5.0]]
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(_Windows):
    """The transpose of `Unfold`, from ([N], C * KH * KW, windows) to ([N], C, *output_size). Overlaps are summed."""

    def __init__(
        self, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return F.fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, {super().extra_repr()}"
