"""Convolution, padding, and windows as columns."""

from numbagrad.ops.convolution import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from numbagrad.ops.padding import fold, pad, unfold
from numbagrad.ops.shuffling import pixel_shuffle, pixel_unshuffle

__all__ = [
    "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "fold", "pad",
    "pixel_shuffle", "pixel_unshuffle", "unfold",
]  # fmt: skip
