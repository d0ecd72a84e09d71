"""Reading an image at the points of a grid."""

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


def _position(coordinate: Tensor, extent: int, padding_mode: str, align_corners: bool) -> Tensor:
    """A coordinate in [-1, 1] as a fractional index."""
    if padding_mode == "reflection":
        coordinate = ((coordinate - 1) % 4 - 2).abs() - 1
    position = (coordinate * (extent - align_corners) + (extent - 1)) / 2
    return position if padding_mode == "zeros" else position.clamp(0, extent - 1)


def _neighbours(position: Tensor, extent: int, mode: str) -> list[tuple[Tensor, Tensor]]:
    """The indices along one axis that contribute, with their weights. One outside the image weighs nothing."""
    if mode == "nearest":
        taps = [(position.detach().round(), position * 0 + 1)]
    else:
        below = position.detach().floor()
        taps = [(below, 1 - (position - below)), (below + 1, position - below)]
    return [(at.long().clamp(0, extent - 1), weight.where((at >= 0) & (at < extent), 0)) for at, weight in taps]


def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Interpolate (N, C, *sizes) at a grid (N, *outputs, rank) of coordinates in [-1, 1], the last axis's first."""
    if mode == "bicubic":
        raise NotImplementedError("grid_sample(mode='bicubic') is not supported")
    if mode not in ("bilinear", "nearest") or padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"grid_sample has no mode {mode!r} with padding_mode {padding_mode!r}")
    sizes, outputs = input.shape[2:], grid.shape[1:-1]
    if len(sizes) not in (2, 3) or grid.ndim != input.ndim or grid.shape[-1] != len(sizes) or len(grid) != len(input):
        raise RuntimeError(f"a grid of shape {list(grid.shape)} does not fit an input of shape {list(input.shape)}")
    coordinates = grid.flatten(1, -2).unsqueeze(1).unbind(-1)[::-1]
    choices = [
        _neighbours(_position(coordinate, extent, padding_mode, bool(align_corners)), extent, mode)
        for coordinate, extent in zip(coordinates, sizes, strict=True)
    ]
    pixels, terms = input.flatten(2), []
    for corner in itertools.product(*choices):
        index, weight = corner[0]
        for (at, share), extent in zip(corner[1:], sizes[1:], strict=True):
            index, weight = index * extent + at, weight * share
        terms.append(pixels.gather(2, index.expand(-1, input.shape[1], -1)) * weight)
    return sum(terms[1:], terms[0]).unflatten(2, outputs)
