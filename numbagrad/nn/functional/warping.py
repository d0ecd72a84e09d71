"""Reading an image at the points of a grid."""

import functools
from collections.abc import Callable, Sequence

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.ops.warping import Taps, bilinear_read, linear_taps, weighted_pixels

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


def _cubic_taps(position: Tensor, inside: Callable[[Tensor], Tensor]) -> Taps:
    below = position.detach().floor()
    part = position - below
    return [(inside(below + k), _cubic(k - part if k > 0 else part - k, k in (0, 1))) for k in range(-1, 3)]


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
    if 0 in sizes or grid.dtype is not input.dtype or not input.dtype.is_floating_point:
        raise RuntimeError(f"grid_sample cannot read an input of {input._layout} with a grid of {grid._layout}")
    aligned, coordinates = bool(align_corners), grid.flatten(1, -2).unbind(-1)[::-1]
    positions = [(x * (n - aligned) + (n - 1)) / 2 for x, n in zip(coordinates, sizes, strict=True)]
    pads = [functools.partial(_padded, extent=n, padding_mode=padding_mode, align_corners=aligned) for n in sizes]
    if mode == "bicubic":
        return weighted_pixels(input, list(map(_cubic_taps, positions, pads))).unflatten(2, outputs)
    positions = [pad(x) for pad, x in zip(pads, positions, strict=True)]
    if mode == "bilinear" and len(sizes) == 2:
        return bilinear_read(input, *positions).unflatten(2, outputs)
    taps = [linear_taps(x) if mode == "bilinear" else [(x.detach().round(), x * 0 + 1)] for x in positions]
    return weighted_pixels(input, taps).unflatten(2, outputs)
