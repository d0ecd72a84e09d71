"""Convolution and its two gradients. It is bilinear, so the derivatives of each of the three are the other two."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

from numbagrad.core import dtypes
from numbagrad.core.graph import Needs
from numbagrad.core.layout import Shape
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ops.nn.convolution import depthwise, direct, geometry, patches, winograd
from numbagrad.ops.nn.convolution.geometry import Geometry, Sizes
from numbagrad.ops.nn.images import as_images, empty_images, is_channels_last, working_dtype
from numbagrad.ops.registry import publish_as

Gradients = tuple[Tensor | None, ...]


def _algorithm(shapes: Geometry, dtype: dtypes.dtype) -> ModuleType:
    return next((special for special in (patches, depthwise, winograd) if special.wins(shapes, dtype)), direct)


def _with_order(shapes: Geometry, x: Ref, weight: Ref) -> Geometry:
    """PyTorch's results are channels-last if either operand is, with exceptions for lines and for volumes."""
    if x.ndim == 3:  # the weight alone decides, as an image of one row
        (outputs, inputs, taps), (*outer, step) = weight.shape, weight.strides
        last = is_channels_last(weight.view((outputs, inputs, 1, taps), (*outer, taps * step, step)))
    else:
        last = is_channels_last(x) or is_channels_last(weight)
    if last and x.ndim == 5:  # only where it would call oneDNN
        large = max(shapes.groups, x.shape[0]) > 1 or min(weight.shape[3:]) > 3 or math.prod(x.shape[:4]) > 20480
        last = large and x.dtype is dtypes.float32
    return shapes._replace(channels_last=last)


def _apply(plan: Plan, shapes: Geometry, which: str, shape: Shape, a: Ref, b: Ref, *bias: Ref | None) -> Ref:
    """`a` holds images. So does the result or, for a weight gradient, `b`."""
    if not (a.numel and b.numel and math.prod(shape)):
        return direct.fill(plan, plan.empty(shape, a.dtype), bias[0] if bias else None)
    dtype = working_dtype(a.dtype)
    algorithm = _algorithm(shapes, dtype)
    of_weight = which == "weight_gradient"
    either_order = algorithm in (patches, depthwise) or (algorithm is winograd and not of_weight)
    last = shapes.channels_last and either_order  # the rest work on contiguous copies
    out = empty_images(plan, shape, dtype, last and not of_weight)
    operands = as_images(plan, a, dtype, last), as_images(plan, b, dtype, last and of_weight)
    getattr(algorithm, which)(plan, shapes, *operands, *[x and plan.contiguous(x, dtype) for x in bias], out)
    return as_images(plan, out, a.dtype, shapes.channels_last)


@primitive()
def _bias_gradient(plan: Plan, grad: Ref, *others: Ref | None) -> Ref:
    """As in PyTorch, it joins the graph of the other operands, though it does not depend on them."""
    out = plan.empty(grad.shape[1:2], grad.dtype)
    total = out.view(out.shape + (1,) * (grad.ndim - 2))
    plan.derive(lambda needs, seed: (seed.view(total.shape).expand(grad.shape) if needs[0] else None,))
    plan.loop(total, lambda x: x, grad, reduction="sum")
    return out


def _plan_forward(plan: Plan, x: Ref, weight: Ref, bias: Ref | None, shapes: Geometry) -> Ref:
    def rule(needs: Needs, grad: Tensor, x: Tensor, weight: Tensor) -> Gradients:
        return (
            _input_gradient(grad, weight, None, shapes) if needs[0] else None,
            _weight_gradient(x, grad, shapes) if needs[1] else None,
            _bias_gradient(grad, x, weight) if needs[2] else None,
        )

    plan.derive(rule, x if plan.needs[1] else None, weight if plan.needs[0] else None)
    return _apply(plan, shapes, "forward", shapes.output, x, weight, bias)


def _plan_input_gradient(plan: Plan, y: Ref, weight: Ref, bias: Ref | None, shapes: Geometry) -> Ref:
    def rule(needs: Needs, grad: Tensor, y: Tensor, weight: Tensor) -> Gradients:
        return (
            _forward(grad, weight, None, shapes) if needs[0] else None,
            _weight_gradient(grad, y, shapes) if needs[1] else None,
            _bias_gradient(grad, y, weight) if needs[2] else None,
        )

    plan.derive(rule, y if plan.needs[1] else None, weight if plan.needs[0] else None)
    return _apply(plan, shapes, "input_gradient", shapes.input, y, weight, bias)


def _expect(*pairs: tuple[Ref, Shape]) -> None:
    """A saved tensor can have been given other data since the shapes were checked."""
    for x, shape in pairs:
        if x.shape != shape or x.dtype is not pairs[0][0].dtype:
            raise RuntimeError(f"the gradient of a convolution expected shape {list(shape)}, but got {x.layout}")


@primitive(settings=1)
def _forward(plan: Plan, x: Ref, weight: Ref, bias: None, shapes: Geometry) -> Ref:
    plan.name = "convolution"
    _expect((x, shapes.input), (weight, shapes.weight))
    return _plan_forward(plan, x, weight, bias, shapes)


@primitive(settings=1)
def _input_gradient(plan: Plan, y: Ref, weight: Ref, bias: None, shapes: Geometry) -> Ref:
    plan.name = "convolution_input_gradient"
    _expect((y, shapes.output), (weight, shapes.weight))
    return _plan_input_gradient(plan, y, weight, bias, shapes)


@primitive(settings=1)
def _weight_gradient(plan: Plan, x: Ref, y: Ref, shapes: Geometry) -> Ref:
    def rule(needs: Needs, grad: Tensor, x: Tensor, y: Tensor) -> Gradients:
        return (
            _input_gradient(y, grad, None, shapes) if needs[0] else None,
            _forward(x, grad, None, shapes) if needs[1] else None,
        )

    plan.name = "convolution_weight_gradient"
    _expect((x, shapes.input), (y, shapes.output))
    plan.derive(rule, x if plan.needs[1] else None, y if plan.needs[0] else None)
    return _apply(plan, shapes, "weight_gradient", shapes.weight, x, y)


def _check_operands(x: Ref, weight: Ref, bias: Ref | None, rank: int) -> None:
    if x.ndim != rank + 2 or weight.ndim != rank + 2:
        raise RuntimeError(
            f"Expected {rank + 1}D (unbatched) or {rank + 2}D (batched) input and {rank + 2}D weight to conv{rank}d, "
            f"but got input of size {list(x.shape)} and weight of size {list(weight.shape)}"
        )
    for name, other in (("weight", weight), ("bias", bias)):
        if other and other.dtype is not x.dtype:
            raise RuntimeError(f"Input type ({x.dtype}) and {name} type ({other.dtype}) should be the same")
    if x.dtype is dtypes.bool:
        raise NotImplementedError('"convolution" not implemented for torch.bool')


def _check_bias(bias: Ref | None, channels: int) -> None:
    if bias and bias.shape != (channels,):
        raise RuntimeError(
            f"expected bias to be 1-dimensional with {channels} elements, but got bias of size {list(bias.shape)}"
        )


@primitive(settings=5)
def _convolution(plan: Plan, x: Ref, weight: Ref, bias: Ref | None, rank: int, *settings: Any) -> Ref:
    _check_operands(x, weight, bias, rank)
    shapes = geometry.of_convolution(x.shape, weight.shape, *settings)
    _check_bias(bias, shapes.output[1])
    return _plan_forward(plan, x, weight, bias, _with_order(shapes, x, weight))


@primitive(settings=6)
def _transposed_convolution(plan: Plan, x: Ref, weight: Ref, bias: Ref | None, rank: int, *settings: Any) -> Ref:
    _check_operands(x, weight, bias, rank)
    shapes = geometry.of_transposed(x.shape, weight.shape, *settings)
    _check_bias(bias, shapes.input[1])
    return _plan_input_gradient(plan, x, weight, bias, _with_order(shapes, x, weight))


def _of_rank(rank: int) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """Cross-correlation of ([batch], in, *size) with a weight of (out, in / groups, *kernel)."""
        if input._layout.ndim == rank + 1:
            return conv(input.unsqueeze(0), weight, bias, stride, padding, dilation, groups).squeeze(0)
        return _convolution(input, weight, bias, rank, stride, padding, dilation, groups)

    def transposed(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        """The input gradient of a convolution, for ([batch], in, *size) and a weight of (in, out / groups, *kernel)."""
        if input._layout.ndim == rank + 1:
            batch = input.unsqueeze(0)
            return transposed(batch, weight, bias, stride, padding, output_padding, groups, dilation).squeeze(0)
        return _transposed_convolution(input, weight, bias, rank, stride, padding, output_padding, dilation, groups)

    for function, name in ((conv, f"conv{rank}d"), (transposed, f"conv_transpose{rank}d")):
        function.__name__ = function.__qualname__ = name
        publish_as(name, function, method=False)
    return conv, transposed


conv1d, conv_transpose1d = _of_rank(1)
conv2d, conv_transpose2d = _of_rank(2)
conv3d, conv_transpose3d = _of_rank(3)
