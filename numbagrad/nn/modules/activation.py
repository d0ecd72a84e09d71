"""The activation modules. With `inplace`, one overwrites its input and returns it."""

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.device import DeviceLike
from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.nn import functional as F
from numbagrad.nn.modules.module import Module
from numbagrad.nn.modules.utils import showing

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "SELU", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh", "LeakyReLU",
    "LogSigmoid", "LogSoftmax", "Mish", "PReLU", "RReLU", "ReLU", "ReLU6", "SiLU", "Sigmoid", "Softmax", "Softmax2d",
    "Softmin", "Softplus", "Softshrink", "Softsign", "Tanh", "Tanhshrink", "Threshold",
]  # fmt: skip


class _InPlace(Module):
    """An activation that may overwrite its input."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    extra_repr = showing(inplace=True)


class ReLU(_InPlace):
    """`max(x, 0)`, for each element.

    >>> nn.ReLU()(numbagrad.tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input, self.inplace)


class SELU(_InPlace):
    """`1.0507 * elu(x, alpha=1.6733)`, for each element. It keeps standard normal inputs at mean 0 and variance 1."""

    def forward(self, input: Tensor) -> Tensor:
        return F.selu(input, self.inplace)


class SiLU(_InPlace):
    """`x * sigmoid(x)`, for each element. Also known as swish."""

    def forward(self, input: Tensor) -> Tensor:
        return F.silu(input, self.inplace)


class Mish(_InPlace):
    """`x * tanh(log(1 + exp(x)))`, for each element."""

    def forward(self, input: Tensor) -> Tensor:
        return F.mish(input, self.inplace)


class Hardsigmoid(_InPlace):
    """`clamp(x / 6 + 1 / 2, 0, 1)`, for each element."""

    extra_repr = showing()

    def forward(self, input: Tensor) -> Tensor:
        return F.hardsigmoid(input, self.inplace)


class Hardswish(_InPlace):
    """`x * clamp(x / 6 + 1 / 2, 0, 1)`, for each element."""

    extra_repr = showing()

    def forward(self, input: Tensor) -> Tensor:
        return F.hardswish(input, self.inplace)


class Tanh(Module):
    """The hyperbolic tangent of each element."""

    def forward(self, input: Tensor) -> Tensor:
        return input.tanh()


class Sigmoid(Module):
    """`1 / (1 + exp(-x))`, for each element."""

    def forward(self, input: Tensor) -> Tensor:
        return input.sigmoid()


class LogSigmoid(Module):
    """`log(sigmoid(x))`, for each element, computed without overflow."""

    def forward(self, input: Tensor) -> Tensor:
        return F.logsigmoid(input)


class Softsign(Module):
    """`x / (1 + abs(x))`, for each element."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softsign(input)


class Tanhshrink(Module):
    """`x - tanh(x)`, for each element."""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanhshrink(input)


class LeakyReLU(_InPlace):
    """x where it is positive, and `negative_slope * x` elsewhere."""

    extra_repr = showing("negative_slope", inplace=True)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


class RReLU(_InPlace):
    """A leaky ReLU. In training each element's slope is uniform in [lower, upper], and in evaluation their midpoint."""

    extra_repr = showing("lower", "upper", inplace=True)

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.lower, self.upper = lower, upper

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class Threshold(_InPlace):
    """x where it exceeds `threshold`, and `value` elsewhere."""

    extra_repr = showing("threshold", "value", inplace=True)

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.threshold, self.value = threshold, value

    def forward(self, input: Tensor) -> Tensor:
        return F.threshold(input, self.threshold, self.value, self.inplace)


class Hardtanh(_InPlace):
    """Clamps each element to [min_val, max_val]. `min_value` and `max_value` are older names for the two."""

    extra_repr = showing("min_val", "max_val", inplace=True)

    def __init__(
        self,
        min_val: float = -1.0,
        max_val: float = 1.0,
        inplace: bool = False,
        min_value: float | None = None,
        max_value: float | None = None,
    ) -> None:
        super().__init__(inplace)
        min_val = min_val if min_value is None else min_value  # the older names
        max_val = max_val if max_value is None else max_value
        if max_val <= min_val:
            raise AssertionError(f"Hardtanh needs min_val < max_val, but got {min_val} and {max_val}")
        self.min_val, self.max_val = min_val, max_val

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


class ReLU6(Hardtanh):
    """Clamps each element to [0, 6]."""

    extra_repr = showing(inplace=True)

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)


class ELU(_InPlace):
    """x where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    extra_repr = showing("alpha", inplace=True)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return F.elu(input, self.alpha, self.inplace)


class CELU(_InPlace):
    """x where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""

    extra_repr = showing("alpha", inplace=True)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return F.celu(input, self.alpha, self.inplace)


class GELU(Module):
    """`x * (1 + erf(x / sqrt(2))) / 2`, for each element.

    With `approximate="tanh"`, `tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3))` takes the place of the erf.
    """

    extra_repr = showing("approximate")

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, self.approximate)


class GLU(Module):
    """`a * sigmoid(b)`, where a and b are the halves of the input along `dim`. So that axis is halved."""

    extra_repr = showing("dim")

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return F.glu(input, self.dim)


class Softplus(Module):
    """`log(1 + exp(beta * x)) / beta` for each element, or x itself where `beta * x` exceeds `threshold`."""

    extra_repr = showing("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


class _Shrink(Module):
    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def extra_repr(self) -> str:
        return str(self.lambd)


class Hardshrink(_Shrink):
    """x where `abs(x) > lambd`, and 0 elsewhere."""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardshrink(input, self.lambd)


class Softshrink(_Shrink):
    """`sign(x) * max(abs(x) - lambd, 0)`, for each element."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softshrink(input, self.lambd)


class PReLU(Module):
    """x where it is positive, and `weight * x` elsewhere: a leaky ReLU that learns its slope.

    `weight` is (num_parameters,) and starts at `init`. It is one slope for all, or one for each channel of (N, C, *).
    """

    extra_repr = showing("num_parameters")

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: DeviceLike = None, dtype: dtypes.dtype | None = None
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = Parameter(numbagrad.empty(num_parameters, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set every slope to `init`."""
        self.weight.detach().fill_(self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


class _AlongAxis(Module):
    extra_repr = showing("dim")

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim


class Softmax(_AlongAxis):
    """`exp(x) / sum(exp(x))` along `dim`. Leaving `dim` out is deprecated.

    >>> nn.Softmax(dim=1)(numbagrad.zeros(1, 4)).tolist()
    [[0.25, 0.25, 0.25, 0.25]]
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(input, self.dim)


class LogSoftmax(_AlongAxis):
    """`x - log(sum(exp(x)))` along `dim`, computed without overflow. Leaving `dim` out is deprecated."""

    def forward(self, input: Tensor) -> Tensor:
        return F.log_softmax(input, self.dim)


class Softmin(_AlongAxis):
    """`exp(-x) / sum(exp(-x))` along `dim`. Leaving `dim` out is deprecated."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(-input, self.dim)


class Softmax2d(Module):
    """Softmax over the channels of each pixel of ([N], C, H, W)."""

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in (3, 4):
            raise ValueError(f"Softmax2d takes an input with 3 or 4 axes, but got {list(input.shape)}")
        return F.softmax(input, -3)
