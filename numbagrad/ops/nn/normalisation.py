"""The kinds of normalisation: what each checks, and how it arranges its input for `standardise`."""

import math
from collections.abc import Sequence

from numbagrad.core.device import CHANNELS_LAST, is_in_format
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Shape
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.plans.formula import compute
from numbagrad.core.plans.loop import Immediate, Store
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, cast, sqrt, variable
from numbagrad.ops.images import as_images, empty_images, is_channels_last
from numbagrad.ops.nn.standardise import Geometry, Statistics, standardise, standardise_reverse, tied
from numbagrad.ops.reduce.planning import Reduction, identity, in_arithmetic, require_floating
from numbagrad.ops.registry import publish_as

_SMALLEST_PLANE = 8  # below this, vectors are better run across the channels


def _check(plan: Plan, x: Ref, shape: Shape, **parameters: Ref | None) -> None:
    """A 16-bit input may have float32 parameters."""
    require_floating(plan.name, x.dtype, NotImplementedError)
    for name, value in parameters.items():
        if value and value.shape != shape:
            raise RuntimeError(
                f"{plan.name}(): {name} should have shape {list(shape)} for an input of {list(x.shape)}, "
                f"but has {list(value.shape)}"
            )
        if value and value.dtype not in (x.dtype, x.dtype.arithmetic) and plan.name != "rms_norm":
            raise RuntimeError(f"{plan.name}(): mixed dtype: the input is {x.dtype}, but {name} is {value.dtype}")


def _channels(plan: Plan, x: Ref) -> int:
    if x.ndim < 2:
        raise RuntimeError(f"{plan.name}(): expected an input of (N, C, ...), but got shape {list(x.shape)}")
    return x.shape[1]


@primitive(settings=2)
def _row_norm(
    plan: Plan, x: Ref, weight: Ref | None, bias: Ref | None, eps: Scalar, shape: Shape, centred: bool
) -> Ref:
    plan.name = "layer_norm" if centred else "rms_norm"
    if not isinstance(shape, tuple):
        raise TypeError(f"{plan.name}(): normalized_shape takes whole sizes in a tuple, not {shape}")
    if not shape or x.shape[-len(shape) :] != shape:
        raise RuntimeError(
            f"{plan.name}(): normalized_shape {list(shape)} must be the last sizes of the input, {list(x.shape)}"
        )
    _check(plan, x, shape, weight=weight, bias=bias)
    geometry = Geometry.of_rows(math.prod(x.shape[: -len(shape)]), math.prod(shape), centred)
    out = standardise(plan, x, weight, bias, eps, geometry)[0]
    return as_images(plan, out, x.dtype, not centred and is_channels_last(x))


def _in_groups(x: Ref, groups: int, channels_last: bool) -> Geometry:
    samples, channels, n = x.shape[0], x.shape[1] // (groups or 1), math.prod(x.shape[2:])
    planes = (1, groups, channels, n) if x.numel and n >= _SMALLEST_PLANE and not channels_last else None
    over = Reduction((samples, groups, channels, n), (2, 3))
    return Geometry(over, (1, groups, channels, 1), (3,), planes=planes, channels_last=channels_last)


@primitive(settings=1)
def _group_norm(plan: Plan, x: Ref, weight: Ref | None, bias: Ref | None, eps: Scalar, groups: int) -> Ref:
    if groups <= 0 or _channels(plan, x) % groups:
        raise RuntimeError(f"group_norm(): cannot cut the channels of shape {list(x.shape)} into {groups} groups")
    _check(plan, x, x.shape[1:2], weight=weight, bias=bias)
    return standardise(plan, x, weight, bias, eps, _in_groups(x, groups, is_channels_last(x)))[0]


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Standardise each sample of (N, C, ...) over each of `num_groups` equal runs of its channels.

    That is (x - mean) / sqrt(variance + eps) * weight + bias, with the biased variance. Weight and bias are (C,).
    """
    return _group_norm(input, weight, bias, eps, num_groups)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """(x - mean) / sqrt(variance + eps) * weight + bias, over the last dims, whose sizes are `normalized_shape`.

    The variance is the biased one. Weight and bias have that shape too.

    >>> F.layer_norm(numbagrad.tensor([[1.0, 3.0], [50.0, 10.0]]), (2,), eps=0.0)
    tensor([[-1.,  1.],
            [ 1., -1.]])
    """
    return _row_norm(input, weight, bias, eps, normalized_shape, True)


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """x / sqrt(mean(x * x) + eps) * weight, over the last dims, whose sizes are `normalized_shape`.

    `eps` defaults to the machine epsilon of float32, or of float64 for an input of that dtype.
    """
    if eps is None:
        eps = 2.0**-52 if input._layout.dtype.to_real().itemsize == 8 else 2.0**-23
    if input._layout.dtype.is_complex:
        scaled = input * ((input * input).mean(tuple(range(-len(normalized_shape), 0)), True) + eps).rsqrt()
        return scaled if weight is None else scaled * weight
    if weight is not None and not input.requires_grad and is_grad_enabled() and weight.requires_grad:
        input, weight = input.clone(), weight.clone()  # PyTorch then keeps neither, so programs may overwrite them
    return _row_norm(input, weight, None, eps, normalized_shape, False)


for _function in (group_norm, layer_norm, rms_norm):
    publish_as(_function.__name__, _function, method=False)


def _keeps_channels_last(x: Ref) -> bool:
    """Whether batch norm's result is channels-last. PyTorch ignores axes of size 1 here, and prefers contiguous."""
    order = CHANNELS_LAST.get(x.ndim)
    return order is not None and not x.layout.contiguous and (is_in_format(x.layout, order) or is_channels_last(x))


def _across_batch(x: Ref) -> Geometry:
    over, n = Reduction(x.shape, (0, *range(2, x.ndim))), math.prod(x.shape[2:])
    sweep, last = (0,) if n < _SMALLEST_PLANE else over.axes, _keeps_channels_last(x)
    planes = (x.shape[0], x.shape[1], 1, n) if x.numel and n >= _SMALLEST_PLANE and not last else None
    return Geometry(over, over.kept, sweep, planes=planes, channels_last=last)


def _moved(old: Expr, new: Expr, momentum: Expr) -> Expr:
    rate = cast(momentum, new.dtype)
    return (1 - rate) * cast(old, new.dtype) + rate * new


def _track(plan: Plan, mean: Ref, var: Ref, stats: Statistics, count: int, momentum: Ref | Scalar) -> None:
    """Move the running mean and the running unbiased variance towards the batch's."""
    centre, residue, variance = stats[:3]
    if centre.shape[0] > 1:
        samples = Reduction(centre.shape, 0)
        centre, residue, variance = [samples.reduce(plan, "mean", x.dtype, identity, x) for x in stats[:3]]
    mean, var, unbias = mean.with_ones(centre.shape), var.with_ones(centre.shape), Immediate(count / (count - 1), float)
    plan.loop(mean, lambda old, a, b, rate: _moved(old, a + b, rate), mean, centre, residue, momentum)
    plan.loop(var, lambda old, a, b, rate: _moved(old, a * cast(b, a.dtype), rate), var, variance, unbias, momentum)


@primitive(settings=1)
def channel_norm(
    plan: Plan,
    x: Ref,
    weight: Ref | None,
    bias: Ref | None,
    eps: Scalar,
    mean: Ref | None,
    var: Ref | None,
    momentum: Ref | Scalar,
    across_batch: bool,
) -> Ref:
    """Batch or instance norm, by the input's own statistics, which the running ones then follow."""
    plan.name = "batch_norm" if across_batch else "instance_norm"
    _check(plan, x, (_channels(plan, x),), weight=weight, bias=bias, running_mean=mean, running_var=var)
    geometry = _across_batch(x) if across_batch else _in_groups(x, x.shape[1], False)
    if geometry.over.count == 1:
        raise ValueError(
            f"{plan.name}(): a variance takes more than 1 value per channel, but the input has shape {list(x.shape)}"
        )
    if (mean is None) != (var is None):
        raise ValueError(f"{plan.name}(): got only one of running_mean and running_var: give both or neither")
    if any(plan.needs[3:]):
        raise RuntimeError(f"{plan.name}(): the running statistics are not differentiable, but one requires grad")
    if not across_batch:
        plan.pin(x, weight)
    out, stats = standardise(plan, x, weight, bias, eps, geometry)
    if mean and var and x.numel:
        _track(plan, mean, var, stats, geometry.over.count, momentum)
    return out


reverse_of(_row_norm, _group_norm, channel_norm)(standardise_reverse)


@primitive()
def _snapshot(plan: Plan, mean: Ref, var: Ref, eps: Scalar) -> tuple[Ref, Ref]:
    """The running mean and 1 / sqrt(var + eps) in new memory, so that later training does not change a gradient."""
    scale = plan.loop(plan.empty(var.shape, var.dtype.arithmetic), in_arithmetic(_scale), var, eps)
    return plan.copy(mean, mean.dtype.arithmetic), scale


def _scale(variance: Expr, eps: Expr) -> Expr:
    return 1 / sqrt(variance + cast(eps, variance.dtype))


@primitive()
def _rescale(plan: Plan, x: Ref, centre: Ref, scale: Ref, weight: Ref | None, bias: Ref | None) -> Ref:
    plan.name, channels = "batch_norm", _channels(plan, x)
    _check(plan, x, (channels,), running_mean=centre, running_var=scale, weight=weight, bias=bias)
    inputs = [x, *[y and y.with_ones((channels, *[1] * (x.ndim - 2))) for y in (centre, scale, weight, bias)]]
    if math.prod(x.shape[2:]) < _SMALLEST_PLANE <= x.shape[0] and x.layout.contiguous and not any(plan.needs):
        inputs[1:] = [y and plan.contiguous(y.expand(x.shape[1:])) for y in inputs[1:]]  # so that rows are long
    value, m, s, w, b = [y and cast(variable(i, y.dtype.name), scale.dtype.name) for i, y in enumerate(inputs)]
    assert value is not None and m is not None and s is not None
    value = (value - m) * (s if w is None else s * w)
    out = empty_images(plan, x.shape, x.dtype, _keeps_channels_last(x))
    compute(plan, x.shape, inputs, Store(out, cast(value if b is None else value + b, x.dtype.name)))
    return out


@primitive()
def _beside(plan: Plan, bias: Ref, weight: Ref) -> Ref:
    """The bias, with a gradient that is `tied` to the weight."""
    plan.save(weight)
    return plan.copy(bias)


@reverse_of(_beside)
def _beside_reverse(needs: Needs, grad: Tensor, weight: Tensor) -> Gradients:
    return (tied(grad, weight) if is_grad_enabled() else grad,)


def frozen_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, mean: Tensor | None, var: Tensor | None
) -> Tensor:
    """Batch or instance norm, by the running statistics."""
    if mean is None or var is None:
        raise RuntimeError("normalising by running statistics needs running_mean and running_var, but got None")
    if bias is not None and weight is not None and weight._requires_grad and is_grad_enabled():
        bias = _beside(bias, weight)
    return _rescale(x, *_snapshot(mean, var, eps), weight, bias)
