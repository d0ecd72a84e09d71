"""Affine maps of an image. Points are (x, y) in pixels from its top left corner."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.nn.functional import grid_sample
from numbagrad.vision import pillow
from numbagrad.vision.transforms.functional import basic
from numbagrad.vision.transforms.functional.basic import Fill, Image, InterpolationMode

__all__ = ["affine", "rotate"]


def _resampled(img: Tensor, sources: NDArray[np.floating], mode: str, fill: Fill) -> Tensor:
    """`sources` is the matrix that takes a point of the result to the one that it shows, both from the middle."""
    height, width = img.shape[-2:]
    xs, ys = np.meshgrid(np.arange(width) - (width - 1) / 2, np.arange(height) - (height - 1) / 2)
    centres = numbagrad.from_numpy(np.stack([xs, ys, np.ones_like(xs)], -1)[None])

    def sampled(planes: Tensor) -> Tensor:
        # A right angle puts points midway between pixels. Computed in this precision, they fall as torchvision's do.
        grid = centres.to(planes.dtype) @ (planes.new_tensor(sources.T) / planes.new_tensor([width / 2, height / 2]))
        result = grid_sample(planes, grid, mode, align_corners=False)
        if fill is None:
            return result
        covered = grid_sample(planes.new_ones((1, 1, height, width)), grid, mode, align_corners=False)
        colour = planes.new_tensor(fill).reshape(-1, 1, 1)
        return colour.repeat(planes.shape[1] // len(colour), 1, 1) * (1 - covered) + result * covered

    return basic.in_floats(img, sampled)


def affine(
    img: Image, angle: float, translate: Sequence[float], scale: float, shear: float | Sequence[float],
    interpolation: InterpolationMode | int = InterpolationMode.NEAREST, fill: Fill = None,
    center: Sequence[float] | None = None,
) -> Image:  # fmt: skip
    """Shear, scale and turn clockwise about `center`, and then shift by `translate`. The size stays the same.

    Angles are in degrees, and `shear` is one along x, or a pair along x and y. `center` and `translate` are (x, y) in
    pixels, and the centre is by default the middle. What the image no longer covers gets `fill`, or 0.
    """
    if scale <= 0 or len(translate) != 2:
        raise ValueError(f"scale must be positive and translate a pair, but they are {scale} and {translate}")
    shears = (shear[0], shear[-1]) if isinstance(shear, Sequence) else (shear, 0)
    (across, down), turn = (math.tan(math.radians(x)) for x in shears), math.radians(angle)
    rotation = np.array([[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]])
    back = np.linalg.inv(scale * rotation @ [[1, 0], [-down, 1]] @ [[1, -across], [0, 1]])
    middle = np.array(basic.get_image_size(img)) / 2
    pivot = (middle if center is None else np.array(center)) - (middle if isinstance(img, Tensor) else 0)
    sources = np.column_stack([back, pivot - back @ (pivot + np.array(translate))])
    if isinstance(img, Tensor):
        return _resampled(img, sources, basic.interpolation_mode(interpolation).value, fill)
    options = {"resample": basic.pillow_filter(interpolation), "fillcolor": basic.pillow_colour(img, fill)}
    return img.transform(img.size, pillow.module().Transform.AFFINE, sources.ravel().tolist(), **options)


def rotate(
    img: Image, angle: float, interpolation: InterpolationMode | int = InterpolationMode.NEAREST, expand: bool = False,
    center: Sequence[float] | None = None, fill: Fill = None,
) -> Image:  # fmt: skip
    """Turn anticlockwise by `angle` degrees about `center`, which is (x, y) in pixels and by default the middle.

    The uncovered corners get `fill`, or 0. With `expand`, a PIL image grows to hold all of itself; a tensor raises.
    """
    if not isinstance(img, Tensor):
        return img.rotate(
            angle, basic.pillow_filter(interpolation), expand, center, None, basic.pillow_colour(img, fill)
        )
    if expand:
        raise NotImplementedError("rotate(expand=True) is not supported for tensors")
    return affine(img, -angle, (0, 0), 1, 0, interpolation, fill, center)
