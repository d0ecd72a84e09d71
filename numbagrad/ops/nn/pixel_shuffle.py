"""Moving elements between the channels and the pixels."""

import math

from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ops.images import empty_images, is_channels_last
from numbagrad.ops.registry import op
from numbagrad.ops.shape.views import reshaped


@primitive(settings=2)
def _shuffle(plan: Plan, x: Ref, factor: int, to_pixels: bool) -> Ref:
    plan.name = "pixel_shuffle" if to_pixels else "pixel_unshuffle"
    if x.ndim < 3 or factor < 1:
        raise RuntimeError(
            f"{plan.name} needs 3 dimensions and a positive factor, but got {list(x.shape)} and {factor}"
        )
    *batch, channels, height, width = x.shape
    if channels % factor**2 if to_pixels else height % factor or width % factor:
        raise RuntimeError(f"{plan.name} cannot divide shape {list(x.shape)} by a factor of {factor}")
    plan.save(factor=factor, to_pixels=to_pixels)
    if to_pixels:
        shape = (*batch, channels // factor**2, height * factor, width * factor)
    else:
        shape = (*batch, channels * factor**2, height // factor, width // factor)
    out = empty_images(plan, shape, x.dtype, x.ndim == 4 and is_channels_last(x))
    if out.numel:
        deep, wide = (x, out) if to_pixels else (out, x)
        planes, (rows, columns) = (math.prod(batch), wide.shape[-3]), deep.shape[-2:]
        deep = reshaped(plan, deep, (*planes, factor, factor, rows, columns))
        wide = reshaped(plan, wide, (*planes, rows, factor, columns, factor)).permute(0, 1, 3, 5, 2, 4)
        for j in range(factor):  # so that loops run along the rows, and not along the factor
            target, source = (part.narrow(3, j, 1) for part in ((wide, deep) if to_pixels else (deep, wide)))
            plan.assign(target, source)
    return out


@reverse_of(_shuffle)
def _shuffle_reverse(needs: Needs, grad: Tensor, *, factor: int, to_pixels: bool) -> Gradients:
    return (_shuffle(grad, factor, not to_pixels),)


@op(method=False)
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Turn each r * r channels into r x r blocks of pixels: (..., C * r * r, H, W) gives (..., C, H * r, W * r).

    >>> F.pixel_shuffle(numbagrad.arange(4).view(4, 1, 1), 2)
    tensor([[[0, 1],
             [2, 3]]])
    """
    return _shuffle(input, upscale_factor, True)


@op(method=False)
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`: (..., C, H * r, W * r) gives (..., C * r * r, H, W)."""
    return _shuffle(input, downscale_factor, False)
