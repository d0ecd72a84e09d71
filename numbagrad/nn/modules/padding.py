"""Padding layers. `padding` is one amount, or (before, after) for the last axis, then for the one before it."""

from numbagrad.core.tensor import Tensor
from numbagrad.nn import functional as F
from numbagrad.nn.modules.module import Module
from numbagrad.nn.modules.utils import check_rank, rank_among, repeated, showing
from numbagrad.ops.nn.convolution.geometry import Sizes

__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d",
    "ConstantPad3d", "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d",
    "ReplicationPad2d", "ReplicationPad3d", "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
]  # fmt: skip


class _ConstantPadNd(Module):
    extra_repr = showing("padding", "value")

    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__()
        self.padding = repeated(padding, 2 * rank_among(self, ConstantPad1d, ConstantPad2d, ConstantPad3d))
        self.value = value

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__({"value": 0.0} | state)  # version 0.1 kept none for padding with zeros

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)


class ConstantPad1d(_ConstantPadNd):
    """Pads the last axis with `value`. `padding` is one amount, or (left, right)."""


class ConstantPad2d(_ConstantPadNd):
    """Pads the last two axes with `value`. `padding` is one amount, or (left, right, top, bottom)."""


class ConstantPad3d(_ConstantPadNd):
    """Pads the last three axes with `value`. `padding` is one amount, or (left, right, top, bottom, front, back)."""


class _PadNd(Module):
    padding: tuple[int, ...]

    def extra_repr(self) -> str:
        return str(self.padding)


class _ZeroPadNd(_PadNd, _ConstantPadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding, 0.0)


class ZeroPad1d(_ZeroPadNd, ConstantPad1d):
    """Pads the last axis with zeros. `padding` is one amount, or (left, right)."""


class ZeroPad2d(_ZeroPadNd, ConstantPad2d):
    """Pads the last two axes with zeros. `padding` is one amount, or (left, right, top, bottom)."""


class ZeroPad3d(_ZeroPadNd, ConstantPad3d):
    """Pads the last three axes with zeros. `padding` is one amount, or (left, right, top, bottom, front, back)."""


class _CircularPadNd(_PadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = repeated(padding, 2 * rank_among(self, CircularPad1d, CircularPad2d, CircularPad3d))

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        return F.pad(input, self.padding, "circular")

    def _check_input_dim(self, input: Tensor) -> None:
        rank = rank_among(self, CircularPad1d, CircularPad2d, CircularPad3d)
        check_rank(input, rank + 1, rank + 2)


class CircularPad1d(_CircularPadNd):
    """Pads L of ([N], C, L) by wrapping round. `padding` is one amount, or (left, right).

    >>> nn.CircularPad1d((2, 1))(numbagrad.tensor([[1.0, 2.0, 3.0]])).tolist()
    [[2.0, 3.0, 1.0, 2.0, 3.0, 1.0]]
    """


class CircularPad2d(_CircularPadNd):
    """Pads H and W of ([N], C, H, W) by wrapping round. `padding` is one amount, or (left, right, top, bottom)."""


class CircularPad3d(_CircularPadNd):
    """Pads D, H and W of ([N], C, D, H, W) by wrapping round.

    `padding` is one amount, or (left, right, top, bottom, front, back).
    """


class _ReflectionPadNd(_PadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = repeated(padding, 2 * rank_among(self, ReflectionPad1d, ReflectionPad2d, ReflectionPad3d))

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "reflect")


class ReflectionPad1d(_ReflectionPadNd):
    """Pads L of ([N], C, L) with its mirror image about the edge. `padding` is one amount, or (left, right).

    >>> nn.ReflectionPad1d((2, 1))(numbagrad.tensor([[1.0, 2.0, 3.0]])).tolist()
    [[3.0, 2.0, 1.0, 2.0, 3.0, 2.0]]
    """


class ReflectionPad2d(_ReflectionPadNd):
    """Pads H and W of ([N], C, H, W) with a mirror image about the edge.

    `padding` is one amount, or (left, right, top, bottom).
    """


class ReflectionPad3d(_ReflectionPadNd):
    """Pads D, H and W of ([N], C, D, H, W) with a mirror image about the edge.

    `padding` is one amount, or (left, right, top, bottom, front, back).
    """


class _ReplicationPadNd(_PadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = repeated(padding, 2 * rank_among(self, ReplicationPad1d, ReplicationPad2d, ReplicationPad3d))

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "replicate")


class ReplicationPad1d(_ReplicationPadNd):
    """Pads L of ([N], C, L) by repeating the edge. `padding` is one amount, or (left, right).

    >>> nn.ReplicationPad1d((2, 1))(numbagrad.tensor([[1.0, 2.0, 3.0]])).tolist()
    [[1.0, 1.0, 1.0, 2.0, 3.0, 3.0]]
    """


class ReplicationPad2d(_ReplicationPadNd):
    """Pads H and W of ([N], C, H, W) by repeating the edge. `padding` is one amount, or (left, right, top, bottom)."""


class ReplicationPad3d(_ReplicationPadNd):
    """Pads D, H and W of ([N], C, D, H, W) by repeating the edge.

    `padding` is one amount, or (left, right, top, bottom, front, back).
    """
