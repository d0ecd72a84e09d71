"""Groups of filters that cover the whole image, which are a batch of matrix products. All tensors are contiguous."""

import math

from numbagrad.core import dtypes
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.product import Product
from numbagrad.core.plans.steps import Ref
from numbagrad.ops.linalg.matmul import transposed
from numbagrad.ops.nn.convolution.direct import fill
from numbagrad.ops.nn.convolution.geometry import Geometry


def wins(shapes: Geometry, dtype: dtypes.dtype, which: str) -> bool:
    covers = shapes.input[2:] == shapes.weight[2:] and math.prod(shapes.output[2:]) == 1 and not any(shapes.padding)
    return covers and shapes.groups > 1 and dtype.is_floating_point and math.prod(shapes.weight[1:]) >= 16


def _by_group(images: Ref, shapes: Geometry) -> Ref:
    """Indexed by group, image and element."""
    return images.view((images.shape[0], shapes.groups, math.prod(images.shape[1:]) // shapes.groups)).permute(1, 0, 2)


def _filters(weight: Ref, shapes: Geometry) -> Ref:
    return weight.view((shapes.groups, weight.shape[0] // shapes.groups, math.prod(weight.shape[1:])))


def _multiply(plan: Plan, shapes: Geometry, images: Ref, filters: Ref, bias: Ref | None, out: Ref) -> None:
    start = bias and _by_group(fill(plan, out, bias), shapes)
    plan.steps.append(Product(_by_group(out, shapes), _by_group(images, shapes), filters, start, plan.name))


def forward(plan: Plan, shapes: Geometry, x: Ref, weight: Ref, bias: Ref | None, out: Ref) -> None:
    _multiply(plan, shapes, x, transposed(_filters(weight, shapes)), bias, out)


def input_gradient(plan: Plan, shapes: Geometry, grad: Ref, weight: Ref, bias: Ref | None, out: Ref) -> None:
    _multiply(plan, shapes, grad, _filters(weight, shapes), bias, out)


def weight_gradient(plan: Plan, shapes: Geometry, x: Ref, grad: Ref, out: Ref) -> None:
    factors = transposed(_by_group(grad, shapes))
    plan.steps.append(Product(_filters(out, shapes), factors, _by_group(x, shapes), None, plan.name))
