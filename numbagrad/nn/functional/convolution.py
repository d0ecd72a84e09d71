"""Convolution, padding, and windows as columns."""

from numbagrad.core.device import contiguous_format
from numbagrad.core.tensor import Tensor
from numbagrad.ops.images import is_channels_last
from numbagrad.ops.nn.convolution import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from numbagrad.ops.nn.padding import pad
from numbagrad.ops.nn.pixel_shuffle import pixel_shuffle, pixel_unshuffle
from numbagrad.ops.nn.unfold import fold, unfold

__all__ = [
    "channel_shuffle", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "fold",
    "pad", "pixel_shuffle", "pixel_unshuffle", "unfold",
]  # fmt: skip


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Cut the channels of (batch, channels, *size) into `groups` runs, and take one from each run in turn.

    >>> F.channel_shuffle(numbagrad.arange(6).view(1, 6, 1), 2).flatten()
    tensor([0, 3, 1, 4, 2, 5])
    """
    if input.ndim < 3 or groups < 1 or input.shape[1] % groups:
        raise RuntimeError(f"cannot shuffle the channels of shape {list(input.shape)} in {groups} groups")
    if is_channels_last(input._layout):
        pixels = input.movedim(1, -1).unflatten(-1, (groups, -1)).mT
        return pixels.clone(memory_format=contiguous_format).flatten(-2).movedim(-1, 1)
    return input.unflatten(1, (groups, -1)).transpose(1, 2).clone(memory_format=contiguous_format).flatten(1, 2)
