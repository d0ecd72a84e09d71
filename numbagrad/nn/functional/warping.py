"""Reading an image at the points of a grid.

Positions are rounded as PyTorch rounds them. At a pixel's centre, where every identity grid lands, that decides which
neighbour the gradient looks to.
"""

import functools
from collections.abc import Callable, Sequence

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, cast, define, fma, trunc, where
from numbagrad.ops.elementwise.pointwise import pointwise
from numbagrad.ops.nn.grid_sample import Taps, bilinear_read, linear_taps, weighted_pixels

__all__ = ["affine_grid", "grid_sample"]

_OUTSIDE = -2.0  # a position that reads no pixel


def _centres(count: int, dtype: dtypes.dtype, align_corners: bool) -> Tensor:
    if count == 1:
        return numbagrad.zeros(1, dtype=dtype)
    ends = numbagrad.linspace(-1, 1, count, dtype=dtype)
    return ends if align_corners else ends * (count - 1) / count


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid with which `grid_sample` applies affine maps: theta @ (x, y, 1) for each pixel of the output.

    `theta` is (N, 2, 3) for a `size` of (N, C, H, W), and gives (N, H, W, 2). For volumes it is (N, 3, 4), and gives
    (N, D, H, W, 3). Coordinates run from -1 to 1, and `align_corners` should be what `grid_sample` gets.
    """
    rank = len(size) - 2
    if rank not in (2, 3) or theta.shape != (size[0], rank, rank + 1):
        raise ValueError(f"affine matrices of shape {list(theta.shape)} do not fit an output of size {list(size)}")
    if not theta.dtype.is_floating_point or min(size) < 1:
        raise ValueError(f"affine_grid needs floats and positive sizes, but got {theta.dtype} and {list(size)}")
    axes = numbagrad.meshgrid([_centres(n, theta.dtype, bool(align_corners)) for n in size[2:]], indexing="ij")
    points = numbagrad.stack([*axes[::-1], numbagrad.ones_like(axes[0])], -1)
    return (points.view(-1, rank + 1) @ theta.mT).view(size[0], *size[2:], rank)


@pointwise(settings=2)
def _position(x: Expr, extent: Expr, align_corners: bool, fused: bool) -> Expr:
    """A coordinate as a fractional index. `fused` rounds once, as PyTorch does for images but not for volumes."""
    if align_corners:
        return (x + 1) * ((extent - 1) / 2)
    return fma(x + 1, extent / 2, -0.5) if fused else (x + 1) * (extent / 2) - 0.5


@define(lambda g, out, clipped, position, last: (None, g * cast((position > 0) & (position < last), g.dtype), None))
def _flat_outside(clipped: Expr, position: Expr, last: Expr) -> Expr:
    """`clipped`, whose gradient goes to `position`: times 0 outside (0, last), so that it keeps its sign or a NaN."""
    return clipped


@pointwise(settings=3)
def _brought_inside(position: Expr, extent: Expr, reflect: bool, align_corners: bool, nan_last: bool) -> Expr:
    """Clamp or reflect a position into the image, with no gradient on the border. NaN goes to one of the ends."""
    last = extent - 1
    if reflect:
        margin, period = (0, 2 * last) if align_corners else (0.5, 2 * extent)
        period = where(period > 0, period, 1)
        distance = abs(position + margin)
        rest = distance - trunc(distance / period) * period
        position = where(2 * rest < period, rest, period - rest) - margin
    if nan_last:
        return _flat_outside(where(position < last, where(position > 0, position, 0), last), position, last)
    return _flat_outside(where(position > 0, where(position < last, position, last), 0), position, last)


def _padded(position: Tensor, extent: int, padding_mode: str, align_corners: bool, rank: int) -> Tensor:
    if padding_mode == "zeros":
        return position
    return _brought_inside.call(position, extent, padding_mode == "reflection", align_corners, rank == 3)


def _cubic(distance: Tensor, near: bool) -> Tensor:
    """Keys's filter with a = -0.75, under one pixel away or from one to two."""
    if near:
        return (1.25 * distance - 2.25) * distance * distance + 1
    return -0.75 * (((distance - 5) * distance + 8) * distance - 4)


def _cubic_taps(position: Tensor, inside: Callable[[Tensor], Tensor]) -> Taps:
    below = position.detach().floor()
    part = position - below
    return [(inside(below + k), _cubic(k - part if k > 0 else part - k, k in (0, 1))) for k in range(-1, 3)]


def _nearest_taps(position: Tensor) -> Taps:
    """The weight of 1 keeps the grid in the graph, with a gradient of zero."""
    nearest = position.round()
    return [(nearest.detach(), nearest.clamp(1, 1))]


def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Read (N, C, H, W) at the points of a grid of (N, h, w, 2), which gives (N, C, h, w). Volumes work alike.

    A point is (x, y) or (x, y, z), so its first coordinate runs along the last axis. -1 and 1 are the outer edges of
    the input or, with `align_corners`, the centres of its edge pixels. `mode` is "bilinear", "nearest" or, for images
    only, "bicubic". Outside the input, `padding_mode` reads "zeros", the nearest "border" pixel, or a "reflection".

    >>> image, points = numbagrad.tensor([[[[0.0, 4.0]]]]), numbagrad.tensor([[[[0.0, 0.0], [1.0, 0.0]]]])
    >>> F.grid_sample(image, points, align_corners=True)
    tensor([[[[2., 4.]]]])
    """
    if mode not in ("bilinear", "nearest", "bicubic") or padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"grid_sample has no mode {mode!r} with padding_mode {padding_mode!r}")
    sizes, outputs = input.shape[2:], grid.shape[1:-1]
    ranks = (2,) if mode == "bicubic" else (2, 3)
    if (
        len(sizes) not in ranks
        or grid.ndim != input.ndim
        or grid.shape[-1] != len(sizes)
        or grid.shape[0] != input.shape[0]
    ):
        raise RuntimeError(f"a grid of shape {list(grid.shape)} does not fit an input of shape {list(input.shape)}")
    if 0 in sizes or grid.dtype is not input.dtype or not input.dtype.is_floating_point:
        raise RuntimeError(f"grid_sample cannot read an input of {input._layout} with a grid of {grid._layout}")
    aligned, rank, coordinates = bool(align_corners), len(sizes), grid.flatten(1, -2).unbind(-1)[::-1]
    positions = [_position.call(x, n, aligned, rank == 2) for x, n in zip(coordinates, sizes, strict=True)]
    pad = functools.partial(_padded, padding_mode=padding_mode, align_corners=aligned, rank=rank)
    if mode == "bicubic":
        taps = [_cubic_taps(x, functools.partial(pad, extent=n)) for x, n in zip(positions, sizes, strict=True)]
        return weighted_pixels(input, taps).unflatten(2, outputs)
    positions = list(map(pad, positions, sizes))
    if mode == "bilinear" and rank == 2:
        return bilinear_read(input, *positions).unflatten(2, outputs)
    positions = [x.nan_to_num(_OUTSIDE, _OUTSIDE, _OUTSIDE) for x in positions]
    taps = [linear_taps(x) if mode == "bilinear" else _nearest_taps(x) for x in positions]
    return weighted_pixels(input, taps).unflatten(2, outputs)
