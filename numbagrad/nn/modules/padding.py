"""Padding layers. `padding` is one amount, or (before, after) for the last axis, then for the one before it."""

from typing import Any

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

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"value": 0.0} | state)  # version 0.1 kept none for padding with zeros

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)


class ConstantPad1d(_ConstantPadNd):
    """Pads the last axis with a value."""


class ConstantPad2d(_ConstantPadNd):
    """Pads the last two axes with a value."""


class ConstantPad3d(_ConstantPadNd):
    """Pads the last three axes with a value."""


class _PadNd(Module):
    padding: tuple[int, ...]

    def extra_repr(self) -> str:
        return str(self.padding)


class _ZeroPadNd(_PadNd, _ConstantPadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding, 0.0)


class ZeroPad1d(_ZeroPadNd, ConstantPad1d):
    """Pads the last axis with zeros."""


class ZeroPad2d(_ZeroPadNd, ConstantPad2d):
    """Pads the last two axes with zeros."""


class ZeroPad3d(_ZeroPadNd, ConstantPad3d):
    """Pads the last three axes with zeros."""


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
    """Pads the last axis by wrapping round."""


class CircularPad2d(_CircularPadNd):
    """Pads the last two axes by wrapping round."""


class CircularPad3d(_CircularPadNd):
    """Pads the last three axes by wrapping round."""


class _ReflectionPadNd(_PadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = repeated(padding, 2 * rank_among(self, ReflectionPad1d, ReflectionPad2d, ReflectionPad3d))

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "reflect")


class ReflectionPad1d(_ReflectionPadNd):
    """Pads the last axis with a mirror image."""


class ReflectionPad2d(_ReflectionPadNd):
    """Pads the last two axes with a mirror image."""


class ReflectionPad3d(_ReflectionPadNd):
    """Pads the last three axes with a mirror image."""


class _ReplicationPadNd(_PadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = repeated(padding, 2 * rank_among(self, ReplicationPad1d, ReplicationPad2d, ReplicationPad3d))

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "replicate")


class ReplicationPad1d(_ReplicationPadNd):
    """Pads the last axis by repeating the edge."""


class ReplicationPad2d(_ReplicationPadNd):
    """Pads the last two axes by repeating the edge."""


class ReplicationPad3d(_ReplicationPadNd):
    """Pads the last three axes by repeating the edge."""
