"""Convolution and its two gradients. It is bilinear, so the derivatives of each of the three are the other two."""

import functools
import math
from collections.abc import Callable
from types import ModuleType

from numbagrad.core import dtypes
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Shape
from numbagrad.core.plans.deferred import Deferred
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import complex_form_of, primitive, reverse_of
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ops.elementwise.complex_parts import bilinear_by_parts
from numbagrad.ops.images import as_images, empty_images, is_channels_last, working_dtype
from numbagrad.ops.nn.convolution import depthwise, direct, geometry, patches, whole, winograd
from numbagrad.ops.nn.convolution.geometry import Geometry, Sizes
from numbagrad.ops.registry import publish_as

_RESULTS = {"forward": "output", "input_gradient": "input", "weight_gradient": "weight"}  # as fields of a Geometry


def _algorithm(shapes: Geometry, dtype: dtypes.dtype, which: str) -> ModuleType:
    specials = (whole, depthwise, winograd, patches)
    return next((special for special in specials if special.wins(shapes, dtype, which)), direct)


def _with_order(shapes: Geometry, x: Ref, weight: Ref) -> Geometry:
    """PyTorch's results are channels-last if either operand is, with exceptions for lines and for volumes."""
    if x.ndim == 3:  # the weight alone decides, as an image of one row
        (outputs, inputs, taps), (*outer, step) = weight.shape, weight.strides
        last = is_channels_last(weight.view((outputs, inputs, 1, taps), (*outer, taps * step, step)))
    else:
        last = is_channels_last(x) or is_channels_last(weight)
    if last and x.ndim == 5:  # PyTorch keeps the order of a volume only at the sizes that it gives to oneDNN
        large = max(shapes.groups, x.shape[0]) > 1 or min(weight.shape[3:]) > 3 or math.prod(x.shape[:4]) > 20480
        last = large and x.dtype is dtypes.float32
    return shapes._replace(channels_last=last)


def _apply(plan: Plan, shapes: Geometry, which: str, a: Ref, b: Ref, *bias: Ref | None) -> Ref:
    """Plan `which` of "forward", "input_gradient" and "weight_gradient", by the algorithm that suits the shapes.

    `a` is a batch of images. So is the result or, for a weight gradient, `b`.
    """
    shape = getattr(shapes, _RESULTS[which])
    if not (a.numel and b.numel and math.prod(shape)):
        return direct.fill(plan, plan.empty(shape, a.dtype), bias[0] if bias else None)
    dtype = working_dtype(a.dtype)
    algorithm = _algorithm(shapes, dtype, which)
    bias = tuple([x and plan.contiguous(x, dtype) for x in bias])
    if algorithm is direct:
        return as_images(plan, _apply_directly(plan, shapes, which, a, b, *bias), a.dtype, shapes.channels_last)
    of_weight = which == "weight_gradient"
    images_last = shapes.channels_last and algorithm is not whole and not (algorithm is winograd and of_weight)
    weight_last = shapes.channels_last and algorithm is patches
    out = empty_images(plan, shape, dtype, weight_last if of_weight else images_last)
    second = as_images(plan, b, dtype, images_last if of_weight else weight_last)
    getattr(algorithm, which)(plan, shapes, as_images(plan, a, dtype, images_last), second, *bias, out)
    return as_images(plan, out, a.dtype, shapes.channels_last)


def _apply_directly(plan: Plan, shapes: Geometry, which: str, a: Ref, b: Ref, *bias: Ref | None) -> Ref:
    """The direct kernels take contiguous tensors, whose axes are put in the order that suits them."""
    dtype = working_dtype(a.dtype)
    order = direct.best_order(shapes, dtype)
    axes, turned = (0, 1, *[2 + axis for axis in order]), shapes.with_axes(order)
    folded, made = turned.folded(), _RESULTS[which]
    out = plan.empty(getattr(turned, made), dtype)
    a, b = (plan.contiguous(x.permute(*axes), dtype) for x in (a, b))
    if made == "input" and bias[0]:
        repeated = bias[0].view((shapes.input[1], folded.input[1] // shapes.input[1]), (1, 0))
        bias = (plan.contiguous(repeated).view(folded.input[1:2]),)
    getattr(direct, which)(plan, folded, a, b, *bias, out.view(getattr(folded, made)))
    return out.permute(*map(axes.index, range(len(axes))))


@primitive()
def _bias_gradient(plan: Plan, grad: Ref, *others: Ref | None) -> Ref:
    """The sum of `grad` over all but its channels. As in PyTorch, it requires a gradient if any of `others` does."""
    out = plan.empty(grad.shape[1:2], grad.dtype)
    plan.save(shape=grad.shape)
    plan.loop(out.view(out.shape + (1,) * (grad.ndim - 2)), lambda x: x, grad, reduction="sum")
    return out


@reverse_of(_bias_gradient)
def _bias_gradient_reverse(needs: Needs, grad: Tensor, *, shape: Shape) -> Gradients:
    return (grad.view(shape[1], *[1] * (len(shape) - 2)).expand(shape) if needs[0] else None,)


def _plan_forward(plan: Plan, x: Ref, weight: Ref, bias: Ref | None, shapes: Geometry) -> Ref:
    plan.save(x if plan.needs[1] else None, weight if plan.needs[0] else None, shapes=shapes)
    return _apply(plan, shapes, "forward", x, weight, bias)


def _plan_input_gradient(plan: Plan, y: Ref, weight: Ref, bias: Ref | None, shapes: Geometry) -> Ref:
    plan.save(y if plan.needs[1] else None, weight if plan.needs[0] else None, shapes=shapes)
    return _apply(plan, shapes, "input_gradient", y, weight, bias)


def _expect(*pairs: tuple[Ref, Shape]) -> None:
    """Check shapes and dtypes again, since a saved tensor's `.data` may have been set after the forward pass."""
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
    plan.name = "convolution_weight_gradient"
    _expect((x, shapes.input), (y, shapes.output))
    plan.save(x if plan.needs[1] else None, y if plan.needs[0] else None, shapes=shapes)
    return _apply(plan, shapes, "weight_gradient", x, y)


@reverse_of(_weight_gradient)
def _weight_gradient_reverse(needs: Needs, grad: Tensor, x: Tensor, y: Tensor, *, shapes: Geometry) -> Gradients:
    return (
        _input_gradient(y, grad, None, shapes) if needs[0] else None,
        _forward(x, grad, None, shapes) if needs[1] else None,
    )


def _check_operands(x: Ref, weight: Ref, bias: Ref | None, rank: int) -> None:
    if x.ndim != rank + 2 or weight.ndim != rank + 2:
        raise RuntimeError(
            f"a {rank}D convolution takes an input of {rank + 1} or {rank + 2} dims and a weight of {rank + 2}, "
            f"but their shapes are {list(x.shape)} and {list(weight.shape)}"
        )
    for name, other in (("weight", weight), ("bias", bias)):
        if other and other.dtype is not x.dtype:
            raise RuntimeError(f"a convolution's {name} is {other.dtype}, but must have the input's dtype, {x.dtype}")
    if x.dtype is dtypes.bool:
        raise NotImplementedError("convolution is not implemented for torch.bool")


def _check_bias(bias: Ref | None, channels: int) -> None:
    if bias and bias.shape != (channels,):
        raise RuntimeError(
            f"the bias needs one value for each of {channels} output channels, but has shape {list(bias.shape)}"
        )


@primitive(settings=5)
def _convolution(
    plan: Plan,
    x: Ref,
    weight: Ref,
    bias: Ref | None,
    rank: int,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Ref:
    _check_operands(x, weight, bias, rank)
    shapes = geometry.of_convolution(x.shape, weight.shape, stride, padding, dilation, groups)
    _check_bias(bias, shapes.output[1])
    shapes = _with_order(shapes, x, weight)
    out = _plan_forward(plan, x, weight, bias, shapes)
    plan.deferred = None if any(plan.needs) else _deferred(plan.name, shapes, x, weight, bias, out)
    return out


def _deferred(name: str, shapes: Geometry, x: Ref, weight: Ref, bias: Ref | None, out: Ref) -> Deferred | None:
    """The step for a convolution that could as well take or give channels-last images."""
    refs = [ref for ref in (x, weight, bias, out) if ref]
    if x.ndim != 4 or x.dtype is not working_dtype(x.dtype) or not all(r.numel and r.layout.contiguous for r in refs):
        return None
    algorithm = _algorithm(shapes, x.dtype, "forward")
    converts = algorithm is patches and shapes.weight[2:] == (1, 1)
    if converts or algorithm in (depthwise, winograd):
        return Deferred(algorithm.forward, shapes, x, (weight, bias), out, converts, name)
    return None


@reverse_of(_convolution, _forward)
def _convolution_reverse(needs: Needs, grad: Tensor, x: Tensor, weight: Tensor, *, shapes: Geometry) -> Gradients:
    return (
        _input_gradient(grad, weight, None, shapes) if needs[0] else None,
        _weight_gradient(x, grad, shapes) if needs[1] else None,
        _bias_gradient(grad, x, weight) if needs[2] else None,
    )


@primitive(settings=6)
def _transposed_convolution(
    plan: Plan,
    x: Ref,
    weight: Ref,
    bias: Ref | None,
    rank: int,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Ref:
    _check_operands(x, weight, bias, rank)
    shapes = geometry.of_transposed(x.shape, weight.shape, stride, padding, output_padding, dilation, groups)
    _check_bias(bias, shapes.input[1])
    return _plan_input_gradient(plan, x, weight, bias, _with_order(shapes, x, weight))


@reverse_of(_transposed_convolution, _input_gradient)
def _transposed_convolution_reverse(
    needs: Needs, grad: Tensor, y: Tensor, weight: Tensor, *, shapes: Geometry
) -> Gradients:
    return (
        _forward(grad, weight, None, shapes) if needs[0] else None,
        _weight_gradient(grad, y, shapes) if needs[1] else None,
        _bias_gradient(grad, y, weight) if needs[2] else None,
    )


for _call in (_convolution, _transposed_convolution):
    complex_form_of(_call)(functools.partial(bilinear_by_parts, _call))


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
        """Slide filters over an input of ([batch], in, *size), which gives ([batch], out, *positions).

        The weight is (out, in / groups, *kernel), and the bias (out,). Along each axis, position i is the sum over
        taps t and input channels of weight[t] * input[i * stride + t * dilation - padding], with zeros outside. So
        there are (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1 positions.

        `stride`, `padding` and `dilation` are one int, or one for each axis. `padding` may also be "valid" for none,
        or "same" to keep the size at stride 1. `groups` cuts the channels into sets that are convolved separately.
        """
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
        """The transpose of a convolution: each input element adds a scaled copy of the filters to the result.

        An input of ([batch], in, *size), a weight of (in, out / groups, *kernel) and a bias of (out,) give `out`
        channels, of size (size - 1) * stride + dilation * (kernel - 1) + 1 - 2 * padding + output_padding. So `padding`
        crops both ends. `output_padding` extends the far end, to choose among the sizes that a strided convolution
        would take to `size`.
        """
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
