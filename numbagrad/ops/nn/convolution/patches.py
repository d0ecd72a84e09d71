"""Convolutions whose windows tile the input. With a row for each window, they are one matrix product."""

import math

from numbagrad.core import dtypes
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.steps import Ref
from numbagrad.ops.linalg.matmul import multiply, multiply_into
from numbagrad.ops.nn.convolution.geometry import Geometry
from numbagrad.ops.shape.views import reshaped

MANY_TAPS = 64  # from here a product wins: the direct kernel's input gradient would take a pass for each tap


def wins(shapes: Geometry, dtype: dtypes.dtype) -> bool:
    """Whether the windows tile the input, and are either rows already or large enough to pay for a copy."""
    axes = zip(shapes.input[2:], shapes.output[2:], shapes.weight[2:], shapes.stride, strict=True)
    tiles = all(size == outputs * taps and (outputs == 1 or stride == taps) for size, outputs, taps, stride in axes)
    if not tiles or any(shapes.padding) or max(*shapes.dilation, shapes.groups) > 1 or not dtype.is_floating_point:
        return False
    taps = math.prod(shapes.weight[2:])
    return math.prod(shapes.output[2:]) == 1 or (shapes.channels_last and taps == 1) or taps >= MANY_TAPS


def _windows(images: Ref, shapes: Geometry) -> Ref:
    """Indexed by image, window, channel and tap."""
    batch, channel, *pixel = images.strides
    kernel = shapes.weight[2:]
    between = [step * taps for step, taps in zip(pixel, kernel, strict=True)]
    return images.view(
        (shapes.input[0], *shapes.output[2:], shapes.input[1], *kernel), (batch, *between, channel, *pixel)
    )


def _pixels(images: Ref) -> Ref:
    return images.permute(0, *range(2, images.ndim), 1)


def _matrix(plan: Plan, x: Ref, columns: int) -> Ref:
    return reshaped(plan, x, (x.numel // columns, columns))


def _multiply(plan: Plan, target: Ref, a: Ref, b: Ref, bias: Ref | None) -> None:
    if target.layout.contiguous:
        multiply_into(plan, target.view((a.shape[0], b.shape[1])), a, b, bias)
    else:
        plan.assign(target, multiply(plan, a, b, bias).view(target.shape))


def forward(plan: Plan, shapes: Geometry, x: Ref, weight: Ref, bias: Ref | None, out: Ref) -> None:
    depth = math.prod(shapes.weight[1:])
    rows, filters = _matrix(plan, _windows(x, shapes), depth), _matrix(plan, weight, depth)
    _multiply(plan, _pixels(out), rows, filters.permute(1, 0), bias)


def input_gradient(plan: Plan, shapes: Geometry, grad: Ref, weight: Ref, bias: Ref | None, out: Ref) -> None:
    window = shapes.weight[1:]
    rows, filters = _matrix(plan, _pixels(grad), shapes.weight[0]), _matrix(plan, weight, math.prod(window))
    for_taps = bias and reshaped(plan, bias.view(window, (1,) + (0,) * len(window[1:])), filters.shape[1:])
    _multiply(plan, _windows(out, shapes), rows, filters, for_taps)


def weight_gradient(plan: Plan, shapes: Geometry, x: Ref, grad: Ref, out: Ref) -> None:
    rows = _matrix(plan, _windows(x, shapes), math.prod(shapes.weight[1:]))
    _multiply(plan, out, _matrix(plan, _pixels(grad), shapes.weight[0]).permute(1, 0), rows, None)
