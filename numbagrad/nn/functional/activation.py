"""The activation functions."""

from numbagrad.core.dtypes import float64
from numbagrad.core.layout import wrap_dim
from numbagrad.core.tensor import Tensor
from numbagrad.ops.elementwise import activations
from numbagrad.ops.elementwise.activations import hardshrink, prelu

__all__ = [
    "celu", "celu_", "elu", "elu_", "gelu", "glu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "hardtanh_",
    "leaky_relu", "leaky_relu_", "logsigmoid", "mish", "prelu", "relu", "relu6", "relu_", "rrelu", "selu", "selu_",
    "sigmoid", "silu", "softplus", "softshrink", "softsign", "tanh", "tanhshrink", "threshold", "threshold_",
]  # fmt: skip

relu_, threshold_, selu_, celu_ = (
    vars(function)["inplace"]
    for function in (activations.relu, activations.threshold, activations.selu, activations.celu)
)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(x, 0)"""
    return relu_(input) if inplace else activations.relu(input)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """min(max(x, 0), 6)"""
    return hardtanh(input, 0.0, 6.0, inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x where it is positive, and negative_slope * x elsewhere."""
    return (activations.leaky_relu.inplace if inplace else activations.leaky_relu.call)(input, negative_slope)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return leaky_relu(input, negative_slope, True)


def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """A leaky ReLU whose slopes are uniform in [lower, upper] in training, and their mean otherwise."""
    if lower > upper:
        raise RuntimeError(f"rrelu: the lower bound {lower} should be less than or equal to the upper bound {upper}")
    slope: Tensor | float = (lower + upper) / 2
    if training:  # only the elements that need a slope draw one, which keeps the stream PyTorch's
        input = input if inplace else input.contiguous()
        leaks = input <= 0
        draws = input.new_empty(int(leaks.sum()), dtype=float64).uniform_(lower, upper)
        slope = input.new_ones(input.shape).masked_scatter_(leaks, draws.to(input.dtype))
    return (activations.leaky_relu.inplace if inplace else activations.leaky_relu.call)(input, slope)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """x, clipped to [min_val, max_val]."""
    if min_val > max_val:
        raise ValueError(f"min_val ({min_val}) cannot be greater than max_val ({max_val})")
    return (activations.hardtanh.inplace if inplace else activations.hardtanh.call)(input, min_val, max_val)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    return hardtanh(input, min_val, max_val, True)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """x where it exceeds the threshold, and `value` elsewhere."""
    return (threshold_ if inplace else activations.threshold)(input, threshold, value)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    return (activations.elu.inplace if inplace else activations.elu.call)(input, alpha, 1.0, 1.0)


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    return elu(input, alpha, True)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """1.0507 * elu(x, 1.6733), which keeps the mean at 0 and the variance at 1."""
    return selu_(input) if inplace else activations.selu(input)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, and alpha * (exp(x / alpha) - 1) elsewhere."""
    return celu_(input, alpha) if inplace else activations.celu(input, alpha)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """x times the normal distribution function of x, or its "tanh" approximation."""
    if approximate == "none":
        return activations.gelu.call(input)
    if approximate == "tanh":
        return activations.gelu_tanh.call(input)
    raise RuntimeError(f"approximate argument must be either none or tanh, but is {approximate!r}")


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """x * sigmoid(x)"""
    return activations.silu.inplace(input) if inplace else activations.silu.call(input)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """x * tanh(softplus(x))"""
    return activations.mish.inplace(input) if inplace else activations.mish.call(input)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """a * sigmoid(b), where a and b are the two halves of the input along `dim`."""
    if not input.ndim:
        raise RuntimeError("glu does not support scalars because halving size must be even")
    half, odd = divmod(input.shape[wrap_dim(dim, input.ndim)], 2)
    if odd:
        raise RuntimeError(f"Halving dimension must be even, but dimension {dim} is size {input.shape[dim]}")
    return activations.glu.call(*input.split([half, half], dim))


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * x)) / beta, or x where beta * x exceeds the threshold."""
    return activations.softplus.call(input, beta, threshold)


def softsign(input: Tensor) -> Tensor:
    """x / (1 + |x|)"""
    return activations.softsign.call(input)


def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(x)), without overflow."""
    return activations.logsigmoid.call(input)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """relu6(x + 3) / 6"""
    return activations.hardsigmoid.inplace(input) if inplace else activations.hardsigmoid.call(input)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """x * relu6(x + 3) / 6"""
    return activations.hardswish.inplace(input) if inplace else activations.hardswish.call(input)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """x, moved towards 0 by up to `lambd`."""
    if lambd < 0:
        raise RuntimeError(f"lambda must be greater or equal to 0, but found to be {lambd}")
    return activations.softshrink.call(input, lambd)


def tanhshrink(input: Tensor) -> Tensor:
    """x - tanh(x)"""
    return activations.tanhshrink.call(input)


def tanh(input: Tensor) -> Tensor:
    return input.tanh()


def sigmoid(input: Tensor) -> Tensor:
    return input.sigmoid()
