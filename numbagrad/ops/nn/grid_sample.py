"""Reading images at fractional positions."""

import itertools
from collections.abc import Sequence
from typing import TypeAlias

from numbagrad.core.backward import differentiate
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.runtime.jit.kernel import Kernel

Taps: TypeAlias = list[tuple[Tensor, Tensor]]  # along one axis: whole positions of (batch, points), and their weights
_READ, _READ_BACKWARD = Kernel("nn.grid_sample.read"), Kernel("nn.grid_sample.read_backward")


def linear_taps(position: Tensor) -> Taps:
    """The two pixels on either side of each position, weighted by their nearness."""
    below = position.detach().floor()
    return [(below, 1 - (position - below)), (below + 1, position - below)]


def weighted_pixels(image: Tensor, axes: Sequence[Taps]) -> Tensor:
    """Read (batch, channels, points): a weighted sum over every choice of one tap for each axis.

    A tap outside the image reads zero.
    """
    sizes, pixels, terms = image.shape[2:], image.flatten(2), []
    inside = [
        [(at.long().clamp(0, extent - 1), weight, (at >= 0) & (at < extent)) for at, weight in taps]
        for taps, extent in zip(axes, sizes, strict=True)
    ]
    for corner in itertools.product(*inside):
        index, weight, exists = corner[0]
        for (at, share, within), extent in zip(corner[1:], sizes[1:], strict=True):
            index, weight, exists = index * extent + at, weight * share, exists & within
        values = pixels.gather(2, index.unsqueeze(1).expand(-1, image.shape[1], -1))
        terms.append(values.where(exists.unsqueeze(1), 0) * weight.unsqueeze(1))
    return sum(terms[1:], terms[0])


def _plain(image: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    return weighted_pixels(image, [linear_taps(ys), linear_taps(xs)])


def _arguments(plan: Plan, image: Ref, ys: Ref, xs: Ref) -> tuple[Ref | int, ...]:
    return *[plan.contiguous(x, image.dtype.arithmetic) for x in (image, xs, ys)], *image.shape[1:], xs.shape[1]


@primitive(settings=1)
def _grid_sample_backward(plan: Plan, grad: Ref, image: Ref, ys: Ref, xs: Ref, of_image: bool) -> list[Ref]:
    working = image.dtype.arithmetic
    to_image = plan.full(image.shape, 0, working) if of_image else None
    to_ys, to_xs = plan.empty(ys.shape, working), plan.empty(xs.shape, working)
    results, arguments = (to_image, to_xs, to_ys), (plan.contiguous(grad, working), *_arguments(plan, image, ys, xs))
    plan.launch(_READ_BACKWARD, *results, *arguments, writes=results, items=image.shape[0], work=6.0 * grad.numel)
    return [plan.contiguous(x, image.dtype) for x in (to_image, to_ys, to_xs) if x]


@primitive()
def bilinear_read(plan: Plan, image: Ref, ys: Ref, xs: Ref) -> Ref:
    """What `weighted_pixels` gives for the `linear_taps` of a plane, in one pass."""
    plan.name = "grid_sample"
    if 0 in image.shape[2:] or not ys.shape == xs.shape == (image.shape[0], xs.shape[1]):
        raise RuntimeError(f"grid_sample cannot read an image of {image.layout} at positions of {xs.layout}")

    plan.save(image, ys, xs)
    out = plan.empty((*image.shape[:2], xs.shape[1]), image.dtype.arithmetic)
    if out.numel:
        plan.launch(
            _READ,
            out,
            *_arguments(plan, image, ys, xs),
            writes=[out],
            items=xs.numel,
            work=5.0 * xs.numel + 2.0 * out.numel,
        )
    return plan.contiguous(out, image.dtype)


@reverse_of(bilinear_read)
def _bilinear_read_reverse(needs: Needs, grad: Tensor, image: Tensor, ys: Tensor, xs: Tensor) -> Gradients:
    if is_grad_enabled():
        return differentiate(_plain, needs, grad, image, ys, xs)
    return (None, *_grid_sample_backward(grad, image, ys, xs, needs[0]))[-3:]
