"""Reading an image at the points of a grid."""

import functools
import itertools
from collections.abc import Sequence

import numbagrad
from numbagrad.core.tensor import Tensor

__all__ = ["affine_grid", "grid_sample"]


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The points to which each of a batch of affine maps takes the pixels of an output of this size."""
    rank = len(size) - 2
    if rank not in (2, 3) or theta.shape != (size[0], rank, rank + 1):
        raise ValueError(f"affine matrices of shape {list(theta.shape)} do not fit an output of size {list(size)}")
    lines = [(2 * numbagrad.arange(n, dtype=theta.dtype) - (n - 1)) / max(n - bool(align_corners), 1) for n in size[2:]]
    axes = numbagrad.meshgrid(lines, indexing="ij")
    points = numbagrad.stack([*axes[::-1], numbagrad.ones_like(axes[0])], -1)
    return (points.view(-1, rank + 1) @ theta.mT).view(size[0], *size[2:], rank)


def _padded(position: Tensor, extent: int, padding_mode: str, align_corners: bool) -> Tensor:
    """A fractional index, brought into the image unless the padding is zeros."""
    if padding_mode == "reflection" and (span := extent - align_corners):
        edge = 0 if align_corners else -0.5
        position = ((position - edge + span) % (2 * span) - span).abs() + edge
    return position if padding_mode == "zeros" else position.clamp(0, extent - 1)


def _cubic(distance: Tensor, near: bool) -> Tensor:
    """Keys's filter with a = -0.75, under one pixel away or from one to two."""
    if near:
        return (1.25 * distance - 2.25) * distance * distance + 1
    return -0.75 * (((distance - 5) * distance + 8) * distance - 4)


def _neighbours(
    coordinate: Tensor, extent: int, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[Tensor, Tensor]]:
    """The indices along one axis that contribute, with their weights. One outside the image weighs nothing."""
    inside = functools.partial(_padded, extent=extent, padding_mode=padding_mode, align_corners=align_corners)
    position = (coordinate * (extent - align_corners) + (extent - 1)) / 2
    position = position if mode == "bicubic" else inside(position)
    below = position.detach().floor()
    if mode == "nearest":
        taps = [(position.detach().round(), position * 0 + 1)]
    elif mode == "bilinear":
        taps = [(below, 1 - (position - below)), (below + 1, position - below)]
    else:
        part = position - below
        taps = [(inside(below + k), _cubic(k - part if k > 0 else part - k, k in (0, 1))) for k in range(-1, 3)]
    return [(at.long().clamp(0, extent - 1), weight.where((at >= 0) & (at < extent), 0)) for at, weight in taps]


def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Interpolate (N, C, *sizes) at a grid (N, *outputs, rank) of coordinates in [-1, 1], the last axis's first."""
    if mode not in ("bilinear", "nearest", "bicubic") or padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"grid_sample has no mode {mode!r} with padding_mode {padding_mode!r}")
    sizes, outputs = input.shape[2:], grid.shape[1:-1]
    ranks = (2,) if mode == "bicubic" else (2, 3)
    if len(sizes) not in ranks or grid.ndim != input.ndim or grid.shape[-1] != len(sizes) or len(grid) != len(input):
        raise RuntimeError(f"a grid of shape {list(grid.shape)} does not fit an input of shape {list(input.shape)}")
    coordinates = grid.flatten(1, -2).unsqueeze(1).unbind(-1)[::-1]
    choices = [
        _neighbours(coordinate, extent, mode, padding_mode, bool(align_corners))
        for coordinate, extent in zip(coordinates, sizes, strict=True)
    ]
    pixels, terms = input.flatten(2), []
    for corner in itertools.product(*choices):
        index, weight = corner[0]
        for (at, share), extent in zip(corner[1:], sizes[1:], strict=True):
            index, weight = index * extent + at, weight * share
        terms.append(pixels.gather(2, index.expand(-1, input.shape[1], -1)) * weight)
    return sum(terms[1:], terms[0]).unflatten(2, outputs)
