"""The activations, as primitives. `nn.functional` gives them PyTorch's signatures."""

import math
from collections.abc import Callable
from typing import Any

from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, cast, define, fma, where
from numbagrad.ir.math import powers
from numbagrad.ir.math.elementary import clipped, exp, exp_nonpositive, sigmoid, tanh
from numbagrad.ir.math.special import normal_density, normal_tail
from numbagrad.ops.elementwise.pointwise import Choice, Pointwise, TensorLike, choosing, elementwise, pointwise
from numbagrad.ops.elementwise.promotion import Parametric, parametric
from numbagrad.ops.registry import op, publish_as


def _activation(
    slope: Callable[..., Expr], accepts: str = "f", **options: Any
) -> Callable[[Callable[..., Expr]], Pointwise]:
    """A formula of a tensor and some numbers, with `slope(g, out, x, *numbers)` as its derivative."""

    def derivative(g: Expr, out: Expr, x: Expr, *numbers: Expr) -> tuple[Expr | None, ...]:
        return slope(g, out, x, *numbers), *[None] * len(numbers)

    return lambda formula: Parametric(define(derivative)(formula), 1, accepts=accepts, constants=1, **options)


@define(lambda g, out, x: where(out <= 0, 0, g))
def _relu(x: Expr) -> Expr:
    return where(x < 0, 0, x)


@elementwise(accepts="if")
def relu(input: Expr) -> Expr:
    """max(input, 0). The gradient at 0 is 0.

    >>> numbagrad.tensor([-1.0, 2.0]).relu()
    tensor([0., 2.])
    """
    return _relu(input)


@parametric(1, accepts="f")
def leaky_relu(x: Expr, slope: Expr) -> Expr:
    return where(x > 0, x, x * slope)


@op()
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`input` where it is positive, and `weight * input` elsewhere.

    `weight` has the input's dtype, and holds one slope, or one for each channel of an input of shape (N, C, ...).

    >>> numbagrad.prelu(numbagrad.tensor([[-2.0, -2.0], [3.0, 3.0]]), numbagrad.tensor([0.5, 2.0]))
    tensor([[-1., -4.],
            [ 3.,  3.]])
    """
    if weight.ndim > 1:
        raise RuntimeError(f"prelu: the weight must have at most one dimension, but has shape {list(weight.shape)}")
    if weight.dtype is not input.dtype:
        raise RuntimeError(f"prelu: the input is {input.dtype}, so the weight must be too, but is {weight.dtype}")
    if weight.numel() == 1:
        return leaky_relu.call(input, weight if input.ndim else weight.view(()))
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.numel() != channels:
        raise RuntimeError(f"prelu: got {weight.numel()} weights for {channels} channels, of {list(input.shape)}")
    return leaky_relu.call(input, weight.view(channels, *[1] * (input.ndim - 2)))


@_activation(lambda g, out, x, low, high: where((x <= low) | (x >= high), 0, g), accepts="if")
def hardtanh(x: Expr, low: Expr, high: Expr) -> Expr:
    return clipped(x, low, high)


@_activation(lambda g, out, x, threshold, value: where(x <= threshold, 0, g), accepts="if")
def _threshold(x: Expr, threshold: Expr, value: Expr) -> Expr:
    return where(x <= threshold, value, x)


@choosing(method=False)
def threshold(input: TensorLike, threshold: float, value: float) -> Choice:
    """`value` where `input <= threshold`, and `input` elsewhere."""
    return _threshold, input, threshold, value


@_activation(
    lambda g, out, x, alpha, scale, rate: (
        g * where(x > 0, scale, alpha * scale * rate * exp(clipped(x, None, 0) * rate))
    )
)
def elu(x: Expr, alpha: Expr, scale: Expr, rate: Expr) -> Expr:
    return where(x > 0, x * scale, powers.expm1(x * rate) * (alpha * scale))


@choosing(method=False)
def selu(input: TensorLike) -> Choice:
    """1.0507 * x where x is positive, and 1.0507 * 1.6733 * (exp(x) - 1) elsewhere."""
    return elu, input, 1.6732632423543772, 1.0507009873554805, 1.0


@choosing(method=False)
def celu(input: TensorLike, alpha: float = 1.0) -> Choice:
    """x where x is positive, and alpha * (exp(x / alpha) - 1) elsewhere."""
    if not alpha:
        raise RuntimeError("celu divides by alpha, so alpha must not be 0")
    return elu, input, alpha, 1.0, 1 / alpha


for _function in (relu, threshold, selu, celu):
    publish_as(f"{_function.__name__}_", vars(_function)["inplace"], method=False)


@define(lambda g, out, x: g * normal_density(x))
def _normal_cdf(x: Expr) -> Expr:
    return where(x < 0, normal_tail(abs(x)), 1 - normal_tail(abs(x)))


@_activation(lambda g, out, x: g * fma(x, normal_density(x), _normal_cdf(x)))
def gelu(x: Expr) -> Expr:
    return x * _normal_cdf(x)


@pointwise(accepts="f", name="gelu")
def gelu_tanh(x: Expr) -> Expr:
    scale = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2u)
    return x * sigmoid(x * fma(x * x, 0.044715 * scale, scale))


@_activation(lambda g, out, x: g * sigmoid(x) * fma(x, 1 - sigmoid(x), 1), accepts="fc")
def silu(x: Expr) -> Expr:
    return x * sigmoid(x)


@_activation(lambda g, out, x, beta, threshold: where(x * beta > threshold, g, g * sigmoid(x * beta)))
def softplus(x: Expr, beta: Expr, threshold: Expr) -> Expr:
    return where(x * beta > threshold, x, powers.softplus(x * beta) * (1 / beta))


@_activation(lambda g, out, x: g * sigmoid(-x), contiguous=True)
def logsigmoid(x: Expr) -> Expr:
    return -powers.softplus(-x)


@pointwise(accepts="f")
def mish(x: Expr) -> Expr:
    e = exp_nonpositive(clipped(x, None, 20))  # tanh(log(1 + e)) is a ratio of quadratics in e
    n = e * (e + 2)
    return x * (n / (n + 2))


@pointwise(to_float=True)
def softsign(x: Expr) -> Expr:
    return x / cast(1 + abs(x), x.dtype)


@pointwise(to_float=True, copied=(0,))
def tanhshrink(x: Expr) -> Expr:
    return x - tanh(x)


@_activation(lambda g, out, x: where(abs(x) < 3, g * (1 / 6), 0))
def hardsigmoid(x: Expr) -> Expr:
    return clipped(x + 3, 0, 6) * (1 / 6)


@_activation(lambda g, out, x: where(x <= -3, 0, where(x < 3, g * fma(x, 1 / 3, 0.5), g)))
def hardswish(x: Expr) -> Expr:
    return x * (clipped(x + 3, 0, 6) * (1 / 6))


@parametric(1, accepts="f")
def _hardshrink(x: Expr, width: Expr) -> Expr:
    return where(abs(x) <= width, 0, x)


@choosing(inplace=False)
def hardshrink(input: TensorLike, lambd: float = 0.5) -> Choice:
    """0 where `|input| <= lambd`, and `input` elsewhere."""
    return _hardshrink, input, lambd


@_activation(lambda g, out, x, width: where(abs(x) <= width, 0, g))
def softshrink(x: Expr, width: Expr) -> Expr:
    return x - clipped(x, -width, width)


@pointwise(accepts="f")
def glu(x: Expr, gate: Expr) -> Expr:
    return x * sigmoid(gate)
