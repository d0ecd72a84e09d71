"""Resizing. Each mode is a rule for the taps and weights along one axis."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from numbagrad.core import dtypes
from numbagrad.core.device import CHANNELS_LAST, is_in_format
from numbagrad.core.layout import Shape
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, cast, maximum, minimum
from numbagrad.ops.elementwise.pointwise import pointwise
from numbagrad.ops.nn.convolution.geometry import Sizes
from numbagrad.ops.nn.pooling import adaptive_avg_pool
from numbagrad.ops.nn.resampling import Matrix, Order, Resampling, resampler

__all__ = ["interpolate", "upsample", "upsample_bilinear", "upsample_nearest"]

Array: TypeAlias = NDArray[Any]
Real: TypeAlias = np.floating[Any]  # positions are computed in its precision
Factors: TypeAlias = tuple[float | None, ...]  # the scale factor of each axis, or None for the ratio of its sizes
_SMOOTH_RANKS = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2, "lanczos": 2}


def _triangle(x: Array) -> Array:
    return np.maximum(1 - x, 0)


def _cubic(x: Array, a: float = -0.5) -> Array:
    return np.where(x < 1, ((a + 2) * x - (a + 3)) * x * x + 1, np.where(x < 2, (((x - 5) * x + 8) * x - 4) * a, 0))


# Each filter is a function of the distance, with how far it reaches.
_FILTERS: dict[str, tuple[Callable[[Array], Array], int]] = {
    "bilinear": (_triangle, 1),
    "bicubic": (_cubic, 2),
    "lanczos": (lambda x: np.sinc(x) * np.sinc(x / 3) * (x < 3), 3),
}


def _nearest(n: int, outputs: int, scale: Real, exact: bool, by_pixel: bool) -> Matrix:
    """The nearest input of each output. `by_pixel` chooses between PyTorch's two kernels, which round differently.

    That one also ignores the scale where the size is kept or doubled.
    """
    steps = np.arange(outputs, dtype=scale.dtype)[:, None]
    if exact:
        centres = (steps.astype("float64") + 0.5) * float(scale)
        at = centres if by_pixel else (centres - 0.5).astype(scale.dtype).astype("float64") + 0.5
    else:
        at = steps // (outputs // n) if by_pixel and outputs in (n, 2 * n) else steps * scale
    return Matrix.of_taps(n, np.minimum(at.astype("float32").astype("int64"), n - 1))


def _interpolated(n: int, at: Array, cubic: bool) -> Matrix:
    at = at if cubic else np.maximum(at, 0)
    left = np.minimum(np.floor(at), n - 1)
    taps = np.arange(-1, 3) if cubic else np.arange(2)
    distance = abs((at - left).clip(0, 1) - taps)
    weights = _cubic(distance, -0.75) if cubic else _triangle(distance)
    return Matrix.of_taps(n, (left.astype("int64") + taps).clip(0, n - 1), weights)


def _antialiased(n: int, centres: Array, scale: float, mode: str) -> Matrix:
    (function, radius), width = _FILTERS[mode], max(scale, 1)
    first = np.maximum((centres - radius * width + 0.5).astype("int64"), 0)
    last = np.minimum((centres + radius * width + 0.5).astype("int64"), n)
    sources = first + np.arange(max((last - first).max(), 1))
    weights = function(abs(sources - centres + 0.5) / width) * (sources < last)
    total = weights.sum(1, keepdims=True)
    return Matrix.of_taps(n, sources, weights / np.where(total, total, 1), sources < last)


def _scale(n: int, outputs: int, factor: float | None, real: type[Real], corners: bool = False) -> Real:
    """The distance between outputs, rounded as PyTorch rounds it."""
    if corners:
        return real(n - 1) / real(outputs - 1) if outputs > 1 else real(0)
    return real(1 / factor) if factor else real(n) / real(outputs)


def _smooth(n: int, outputs: int, scale: Real, mode: str, corners: bool, antialias: bool) -> Matrix:
    steps = np.arange(outputs, dtype=scale.dtype)[:, None]
    if antialias:
        return _antialiased(n, (steps + 0.5) * scale, float(scale), mode)
    return _interpolated(n, steps * scale if corners else (steps + 0.5) * scale - 0.5, mode == "bicubic")


# Where a fractional scale leaves a size as it is, or just doubles it, PyTorch's backward pass uses other positions than
# its forward pass. To match both, the gradient has matrices of its own, `back`.


@resampler
def _resize_nearest(
    sizes: Shape, dtype: dtypes.dtype, wanted: Shape, factors: Factors, exact: bool, by_pixel: bool
) -> Resampling:
    def matrices(by_pixel: bool) -> list[Matrix]:
        real, axes = np.float32 if by_pixel else np.dtype(dtype.name).type, zip(sizes, wanted, factors, strict=True)
        return [_nearest(n, m, _scale(n, m, factor, real), exact, by_pixel) for n, m, factor in axes]

    back = Resampling(matrices(True), dtype, Order.CONTIGUOUS if len(sizes) == 3 else Order.OF_OPERAND)
    return Resampling(matrices(by_pixel), dtype, Order.OF_OPERAND, back)


@resampler
def _resize_smoothly(
    sizes: Shape, dtype: dtypes.dtype, wanted: Shape, factors: Factors, mode: str, corners: bool, antialias: bool
) -> Resampling:
    def matrices(keep_equal_axes: bool) -> list[Matrix]:
        return [
            Matrix.of_taps(n, np.arange(n)[:, None])
            if n == m and keep_equal_axes
            else _smooth(n, m, _scale(n, m, factor, np.dtype(dtype.name).type, corners), mode, corners, antialias)
            for n, m, factor in zip(sizes, wanted, factors, strict=True)
        ]

    cubic, back = mode == "bicubic" and not antialias, None
    if cubic or antialias:
        back = Resampling(matrices(cubic and sizes == wanted), dtype, Order.CONTIGUOUS if cubic else Order.OF_OPERAND)
    return Resampling(matrices(not cubic), dtype, Order.OF_OPERAND, back)


@resampler
def _resize_bytes(
    sizes: Shape,
    dtype: dtypes.dtype,
    axis: int,
    m: int,
    factor: float | None,
    mode: str,
    corners: bool,
    antialias: bool,
) -> Resampling:
    """One axis of an image, with weights that are rounded to 16-bit fixed point. The sums are then exact."""
    n = sizes[axis]
    exact = _smooth(n, m, _scale(n, m, factor, np.float64, corners), mode, corners, antialias)
    pairs, which = np.unique(exact.targets * n + exact.sources, return_inverse=True)  # taps coincide at the edges
    weights = np.bincount(which, exact.weights)
    unit = 2.0 ** next((p for p in range(22) if weights.max() * 2 ** (p + 1) + 0.5 >= 2**15), 22)
    rounded = Matrix(n, m, pairs % n, pairs // n, np.trunc(weights * unit + np.copysign(0.5, weights)) / unit)
    kept = Matrix.of_taps(sizes[1 - axis], np.arange(sizes[1 - axis])[:, None])
    return Resampling([kept, rounded] if axis else [rounded, kept], dtype, Order.OF_OPERAND)


@pointwise()
def _to_byte(x: Expr) -> Expr:
    return cast(minimum(maximum(x + 0.5, 0), 255), "uint8")


def _resize(x: Tensor, wanted: Shape, factors: Factors, mode: str, corners: bool, antialias: bool) -> Tensor:
    layout, rank = x._layout, len(wanted)
    if min(*layout.shape[2:], *wanted) < 1:
        raise RuntimeError(f"cannot resize {list(layout.shape[2:])} to {list(wanted)}: every size must be at least 1")
    if mode in _SMOOTH_RANKS:
        return _resize_smoothly(x, rank, wanted, factors, mode, corners, antialias)
    small = rank == 2 and sum(wanted) <= 128
    by_pixel = small or (rank > 1 and layout.shape[1] > 3 and is_in_format(layout, CHANNELS_LAST[rank + 2]))
    return _resize_nearest(x, rank, wanted, factors, mode == "nearest-exact", by_pixel)


def _for_each_axis(value: Any, rank: int, name: str) -> tuple[Any, ...]:
    if not isinstance(value, Sequence):
        return (value,) * rank
    if len(value) != rank:
        raise ValueError(
            f"{name} must have one value for each of the input's {rank} spatial dimensions, but is {value}"
        )
    return tuple(value)


def _check_mode(rank: int, mode: str, align_corners: bool | None, antialias: bool) -> None:
    if mode in ("nearest", "nearest-exact", "area") and align_corners is not None:
        raise ValueError(f"the mode {mode!r} has no use for align_corners, which must then be None")
    if antialias and not (mode in _FILTERS and rank == 2):
        raise ValueError(f"antialias needs bilinear, bicubic or lanczos on 4 dims, but got {mode!r} on {rank + 2}")
    if not 1 <= rank <= 3 or (mode not in ("nearest", "nearest-exact", "area") and _SMOOTH_RANKS.get(mode) != rank):
        raise NotImplementedError(f"interpolate does not support the mode {mode!r} for an input of {rank + 2} dims")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("the lanczos mode needs antialias=True and align_corners=False")


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize (batch, channels, *sizes) to `size`, or to floor(sizes * scale_factor). Give one value, or one per axis.

    "nearest" reads position floor(i / scale), "nearest-exact" the pixel with the nearest centre, and "area" is
    `adaptive_avg_pool`. "linear", "bilinear" and "trilinear" interpolate along one, two and three axes, and "bicubic"
    and "lanczos" along two. With `align_corners` these line up the centres of the corner pixels, not their outer edges.

    `antialias` widens a filter of two axes when it shrinks an image; "lanczos" needs it. `recompute_scale_factor` finds
    the positions from the rounded sizes, and not from the factor.

    >>> x = numbagrad.tensor([[[0.0, 4.0]]])
    >>> F.interpolate(x, 4, mode="linear")
    tensor([[[0., 1., 3., 4.]]])
    >>> F.interpolate(x, 5, mode="linear", align_corners=True)
    tensor([[[0., 1., 2., 3., 4.]]])
    """
    sizes, dtype = input._layout.shape[2:], input._layout.dtype
    rank, factors = len(sizes), None
    if (size is None) == (scale_factor is None):
        raise ValueError(f"interpolate takes either size or scale_factor, but got {size} and {scale_factor}")
    if size is None:
        factors = tuple(map(float, _for_each_axis(scale_factor, rank, "scale_factor")))
        wanted = tuple([math.floor(n * factor) for n, factor in zip(sizes, factors, strict=True)])
    elif recompute_scale_factor:
        raise ValueError(f"recompute_scale_factor needs a scale_factor, but got size={size}")
    else:
        wanted = tuple(map(operator.index, _for_each_axis(size, rank, "size")))
    _check_mode(rank, mode, align_corners, antialias)
    if mode == "area":
        return adaptive_avg_pool(input, rank, wanted)
    scales = factors if factors and not recompute_scale_factor else (None,) * rank
    settings = (wanted, scales, mode, bool(align_corners), antialias)
    if dtype.is_floating_point:
        return _resize(input, *settings)
    if dtype is not dtypes.uint8:
        raise NotImplementedError(f"interpolate is not implemented for {dtype}: use a floating dtype or uint8")
    if mode not in _FILTERS or min(*sizes, *wanted) < 1:
        return _resize(input.float(), *settings).round().clamp(0, 255).to(dtype)
    for axis in (1, 0):  # as in Pillow and PyTorch, each pass rounds to bytes
        if sizes[axis] != wanted[axis]:
            input = _resize_bytes(input.double(), 2, axis, wanted[axis], scales[axis], *settings[2:])
            input = _to_byte.call(input)
    return input.clone() if sizes == wanted else input


def upsample(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The older name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(
    input: Tensor, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None
) -> Tensor:
    """`interpolate` in its "nearest" mode."""
    return interpolate(input, size, scale_factor)


def upsample_bilinear(
    input: Tensor, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None
) -> Tensor:
    """`interpolate` in its "bilinear" mode, with `align_corners=True`."""
    return interpolate(input, size, scale_factor, "bilinear", align_corners=True)
