"""Laying images out in a grid, and saving them."""

import os
from collections.abc import Sequence
from typing import Any, BinaryIO

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.vision.transforms.functional import to_pil_image

__all__ = ["make_grid", "save_image"]


def _stretched(images: Tensor, bounds: tuple[float, float] | None) -> Tensor:
    low, high = bounds or (float(images.min()), float(images.max()))
    return (images.clamp(low, high) - low) / max(high - low, 1e-5)


def make_grid(
    tensor: Tensor | Sequence[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Images of (batch, channels, height, width) as one, with `nrow` of them in each row. Grey ones become RGB.

    `normalize` maps `value_range`, or else the range of all the values or of each image's, to [0, 1].
    """
    images = (tensor if isinstance(tensor, Tensor) else numbagrad.stack(list(tensor))).detach()
    images = images.reshape((1,) * (4 - images.ndim) + tuple(images.shape))
    if images.shape[1] == 1:
        images = images.repeat(1, 3, 1, 1)
    if normalize:
        images = numbagrad.cat(
            [_stretched(part, value_range) for part in (images.split(1) if scale_each else [images])]
        )
    count, channels, height, width = images.shape
    if count == 1:
        return images[0]
    across, rise, run = min(nrow, count), height + padding, width + padding
    grid = images.new_full((channels, -(-count // across) * rise + padding, across * run + padding), pad_value)
    for number, image in enumerate(images):
        top, left = number // across * rise + padding, number % across * run + padding
        grid[:, top : top + height, left : left + width] = image
    return grid


def save_image(
    tensor: Tensor | Sequence[Tensor], fp: str | os.PathLike[str] | BinaryIO, format: str | None = None, **kwargs: Any
) -> None:
    """Write images with values in [0, 1] to a path or an open file. The keywords are those of `make_grid`."""
    levels = (make_grid(tensor, **kwargs) * 255 + 0.5).clamp(0, 255)
    to_pil_image(levels.to(numbagrad.uint8)).save(fp, format=format)
