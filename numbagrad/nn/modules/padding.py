"""Padding layers. `padding` is one amount, or (before, after) for the last axis, then for the one before it."""

from typing import ClassVar

from numbagrad.core.tensor import Tensor
from numbagrad.nn import functional as F
from numbagrad.nn.modules.module import Module
from numbagrad.nn.modules.utils import repeated
from numbagrad.ops.convolution.geometry import Sizes

__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d",
    "ConstantPad3d", "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d",
    "ReplicationPad2d", "ReplicationPad3d", "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
]  # fmt: skip


class _PadNd(Module):
    _rank: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value = 0.0

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = repeated(padding, 2 * self._rank)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPadNd(_PadNd):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class ZeroPad1d(_PadNd):
    """Pads the last axis with zeros."""

    _rank = 1


class ZeroPad2d(_PadNd):
    """Pads the last two axes with zeros."""

    _rank = 2


class ZeroPad3d(_PadNd):
    """Pads the last three axes with zeros."""

    _rank = 3


class ConstantPad1d(_ConstantPadNd):
    """Pads the last axis with a value."""

    _rank = 1


class ConstantPad2d(_ConstantPadNd):
    """Pads the last two axes with a value."""

    _rank = 2


class ConstantPad3d(_ConstantPadNd):
    """Pads the last three axes with a value."""

    _rank = 3


class CircularPad1d(_PadNd):
    """Pads the last axis by wrapping round."""

    _rank, _mode = 1, "circular"


class CircularPad2d(_PadNd):
    """Pads the last two axes by wrapping round."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_PadNd):
    """Pads the last three axes by wrapping round."""

    _rank, _mode = 3, "circular"


class ReflectionPad1d(_PadNd):
    """Pads the last axis with a mirror image."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_PadNd):
    """Pads the last two axes with a mirror image."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_PadNd):
    """Pads the last three axes with a mirror image."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_PadNd):
    """Pads the last axis by repeating the edge."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_PadNd):
    """Pads the last two axes by repeating the edge."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_PadNd):
    """Pads the last three axes by repeating the edge."""

    _rank, _mode = 3, "replicate"
