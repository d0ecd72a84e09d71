"""Resizing. Each mode is a rule for the taps and weights along one axis."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbagrad.core import dtypes
from numbagrad.core.layout import Shape
from numbagrad.core.tensor import Tensor
from numbagrad.ops.pooling import adaptive_avg_pool
from numbagrad.ops.resampling import Matrix, resampler

__all__ = ["interpolate", "upsample", "upsample_bilinear", "upsample_nearest"]

Array = NDArray[Any]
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


def _nearest(n: int, steps: Array, scale: Any, exact: bool) -> Matrix:
    if len(steps) in (n, 2 * n) and not exact:
        scale = n / len(steps)
    at = ((steps + 0.5 * exact) * scale).astype("float32")
    return Matrix.of_taps(n, np.minimum(at.astype("int64"), n - 1))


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


@resampler
def _resize(
    sizes: Shape, dtype: dtypes.dtype, wanted: Shape, factors: Any, mode: str, corners: bool, antialias: bool
) -> list[Matrix]:
    if min(*sizes, *wanted) < 1:
        raise RuntimeError(f"Input and output sizes should be greater than 0, but got {list(sizes)} and {list(wanted)}")
    # Positions are rounded as PyTorch rounds them, which decides the nearest element.
    real: Any = np.float64 if dtype is dtypes.float64 and mode in _SMOOTH_RANKS else np.float32
    matrices = []
    for axis, (n, outputs) in enumerate(zip(sizes, wanted, strict=True)):
        steps = np.arange(outputs, dtype=real)[:, None]
        if corners:
            scale = real(n - 1) / real(outputs - 1) if outputs > 1 else real(0)
        else:
            scale = real(1 / factors[axis]) if factors else real(n) / real(outputs)
        if mode not in _SMOOTH_RANKS:
            matrices.append(_nearest(n, steps, scale, mode == "nearest-exact"))
        elif n == outputs and (antialias or mode != "bicubic"):
            matrices.append(Matrix.of_taps(n, np.arange(n)[:, None]))
        elif antialias:
            matrices.append(_antialiased(n, (steps + 0.5) * scale, float(scale), mode))
        else:
            matrices.append(
                _interpolated(n, steps * scale if corners else (steps + 0.5) * scale - 0.5, mode == "bicubic")
            )
    return matrices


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
        raise ValueError(f"align_corners can only be set with the interpolating modes, but the mode is {mode}")
    if antialias and not (mode in _FILTERS and rank == 2):
        raise ValueError("antialias is restricted to the bilinear, bicubic and lanczos modes, and to 4D inputs")
    if not 1 <= rank <= 3 or (mode not in ("nearest", "nearest-exact", "area") and _SMOOTH_RANKS.get(mode) != rank):
        raise NotImplementedError(f"Got {rank + 2}D input, which the mode {mode!r} does not support")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("the lanczos mode needs antialias=True and align_corners=False")


def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize (batch, channels, *size) to a size or by a factor.

    The modes are nearest, nearest-exact, area, linear, bilinear, trilinear, bicubic and lanczos.
    """
    sizes, dtype = input._layout.shape[2:], input._layout.dtype
    rank, factors = len(sizes), None
    if (size is None) == (scale_factor is None):
        raise ValueError("exactly one of size and scale_factor should be defined")
    if size is None:
        factors = tuple(map(float, _for_each_axis(scale_factor, rank, "scale_factor")))
        wanted = tuple([math.floor(n * factor) for n, factor in zip(sizes, factors, strict=True)])
    elif recompute_scale_factor:
        raise ValueError("recompute_scale_factor is not meaningful with an explicit size")
    else:
        wanted = tuple(map(operator.index, _for_each_axis(size, rank, "size")))
    _check_mode(rank, mode, align_corners, antialias)
    if mode == "area":
        return adaptive_avg_pool(input, rank, wanted)
    settings = (wanted, None if recompute_scale_factor else factors, mode, bool(align_corners), antialias)
    if dtype.is_floating_point:
        return _resize(input, rank, *settings)
    if dtype is not dtypes.uint8:
        raise NotImplementedError(f'"interpolate" not implemented for {dtype}')
    return _resize(input.float(), rank, *settings).round().clamp(0, 255).to(dtype)


def upsample(
    input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", align_corners: bool | None = None
) -> Tensor:
    """The older name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    return interpolate(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    return interpolate(input, size, scale_factor, "bilinear", align_corners=True)
