"""Affine maps of an image. Points are (x, y) in pixels from its top left corner."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.nn.functional import grid_sample
from numbagrad.vision import pillow
from numbagrad.vision.transforms.functional import basic
from numbagrad.vision.transforms.functional.basic import Image, InterpolationMode

__all__ = ["affine", "rotate"]


def _resampled(img: Tensor, sources: NDArray[Any], mode: str, fill: Any) -> Tensor:
    """`sources` is the matrix that takes a point of the result to the one that it shows."""
    height, width = img.shape[-2:]
    centres = np.stack([*np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5), np.ones((height, width))], -1)
    grid = numbagrad.from_numpy(centres @ sources.T * 2 / (width, height) - 1).unsqueeze(0)

    def sampled(planes: Tensor) -> Tensor:
        result = grid_sample(planes, grid.to(planes.dtype), mode)
        if fill is None:
            return result
        covered = grid_sample(planes.new_ones((1, 1, height, width)), grid.to(planes.dtype), mode)
        colour = planes.new_tensor(fill).reshape(-1, 1, 1)
        return colour.repeat(planes.shape[1] // len(colour), 1, 1) * (1 - covered) + result * covered

    return basic.in_floats(img, sampled)


def affine(
    img: Image, angle: float, translate: Sequence[float], scale: float, shear: float | Sequence[float],
    interpolation: InterpolationMode | int = InterpolationMode.NEAREST, fill: Any = None,
    center: Sequence[float] | None = None,
) -> Image:  # fmt: skip
    """Shear, scale and turn clockwise about the centre, and then shift. Angles are in degrees."""
    if scale <= 0 or len(translate) != 2:
        raise ValueError(f"scale must be positive and translate a pair, but they are {scale} and {translate}")
    shears = (shear[0], shear[-1]) if isinstance(shear, Sequence) else (shear, 0)
    (across, down), turn = (math.tan(math.radians(x)) for x in shears), math.radians(angle)
    rotation = np.array([[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]])
    back = np.linalg.inv(scale * rotation @ [[1, 0], [-down, 1]] @ [[1, -across], [0, 1]])
    pivot = np.array(basic.get_image_size(img)) / 2 if center is None else np.array(center)
    sources = np.column_stack([back, pivot - back @ (pivot + np.array(translate))])
    if isinstance(img, Tensor):
        return _resampled(img, sources, basic.interpolation_mode(interpolation).value, fill)
    options = {"resample": basic.pillow_filter(interpolation), "fillcolor": basic.pillow_colour(img, fill)}
    return img.transform(img.size, pillow.module().Transform.AFFINE, sources.ravel().tolist(), **options)


def rotate(
    img: Image, angle: float, interpolation: InterpolationMode | int = InterpolationMode.NEAREST, expand: bool = False,
    center: Sequence[float] | None = None, fill: Any = None,
) -> Image:  # fmt: skip
    """Anticlockwise, in degrees. With `expand`, a PIL image grows to hold its corners."""
    if not isinstance(img, Tensor):
        return img.rotate(
            angle, basic.pillow_filter(interpolation), expand, center, None, basic.pillow_colour(img, fill)
        )
    if expand:
        raise NotImplementedError("rotate(expand=True) is not supported for tensors")
    return affine(img, -angle, (0, 0), 1, 0, interpolation, fill, center)
