"""Initial values for parameters. Each function fills a tensor in place, unseen by autograd, and returns it."""

import math
from typing import Any

import numbagrad
from numbagrad.core.modes import no_grad
from numbagrad.core.tensor import Tensor

_LINEAR = ("linear", "sigmoid", *[f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)])
_GAINS = {**dict.fromkeys(_LINEAR, 1), "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance steady through a nonlinearity. `param` is a leaky ReLU's slope."""
    if nonlinearity in _GAINS:
        return _GAINS[nonlinearity]
    if nonlinearity != "leaky_relu":
        raise ValueError(f"Unsupported nonlinearity {nonlinearity}")
    slope = 0.01 if param is None else param
    if isinstance(slope, bool) or not isinstance(slope, int | float):
        raise ValueError(f"negative_slope {param} not a valid number")
    return math.sqrt(2 / (1 + slope**2))


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ValueError(f"Fan in and fan out need a tensor of 2 or more dimensions, not {list(tensor.shape)}")
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"Mode {mode} not supported, please use one of ['fan_in', 'fan_out']")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    with no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    with no_grad():
        return tensor.normal_(mean, std, generator=generator)


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, generator: Any = None
) -> Tensor:
    """Normal values within [a, b], by rejection: from the normal itself, or if little of it is in range a uniform."""
    low, high = ((bound - mean) / std for bound in (a, b))
    mass = (math.erf(high / math.sqrt(2)) - math.erf(low / math.sqrt(2))) / 2
    peak = min(max(0.0, low), high)

    def propose() -> tuple[Tensor, Tensor]:
        """Candidates, and which of them are rejected."""
        x = numbagrad.empty_like(tensor)
        if mass > 0.3:
            return x.normal_(mean, std, generator=generator), (x < a) | (x > b)
        log_density = (peak**2 - ((x.uniform_(a, b, generator=generator) - mean) / std) ** 2) / 2
        return x, numbagrad.empty_like(x).uniform_(generator=generator).log() > log_density

    values, rejected = propose()
    while rejected.any():
        candidates, again = propose()
        values, rejected = numbagrad.where(rejected, candidates, values), rejected & again
    with no_grad():
        return tensor.copy_(values)


def constant_(tensor: Tensor, val: float) -> Tensor:
    with no_grad():
        return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1.0)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0.0)


def eye_(tensor: Tensor) -> Tensor:
    if tensor.ndim != 2:
        raise ValueError(f"Only tensors with 2 dimensions are supported, not {list(tensor.shape)}")
    zeros_(tensor).detach().diagonal().fill_(1)
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """A convolution weight that passes as many channels as it can through unchanged."""
    if tensor.ndim not in (3, 4, 5):
        raise ValueError(f"Only tensors with 3, 4, or 5 dimensions are supported, not {list(tensor.shape)}")
    if tensor.shape[0] % groups:
        raise ValueError(f"dim 0 of {list(tensor.shape)} must be divisible by groups={groups}")
    centre = zeros_(tensor).detach()[(..., *[extent // 2 for extent in tensor.shape[2:]])]
    centre.unflatten(0, (groups, -1)).diagonal(0, 1, 2).fill_(1)
    return tensor


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_calculate_fan_in_and_fan_out(tensor)))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(_calculate_correct_fan(tensor, mode) or 1)


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Any = None
) -> Tensor:
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Any = None
) -> Tensor:
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def uniform_by_fan_in(weight: Tensor, bias: Tensor | None, fan_in: int) -> None:
    """The default of linear and convolution layers."""
    bound = 1 / math.sqrt(fan_in) if fan_in else 0
    uniform_(weight, -bound, bound)
    if bias is not None:
        uniform_(bias, -bound, bound)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Any = None) -> Tensor:
    """Orthonormal rows or columns, whichever are fewer, with the trailing axes taken as one."""
    from numbagrad import linalg

    if tensor.ndim < 2:
        raise ValueError(f"Only tensors with 2 or more dimensions are supported, not {list(tensor.shape)}")
    if not tensor.numel():
        return tensor
    rows, columns = len(tensor), tensor.numel() // len(tensor)
    noise = tensor.new_empty((rows, columns)).normal_(0, 1, generator=generator)
    q, r = linalg.qr(noise.t() if rows < columns else noise)
    q = q * r.diagonal().sign()  # makes it uniform over the orthogonal matrices
    tensor.detach().copy_((q.t() if rows < columns else q).reshape(tensor.shape) * gain)
    return tensor


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Any = None) -> Tensor:
    """Normal values, with a fraction `sparsity` of each column set to zero."""
    if tensor.ndim != 2:
        raise ValueError(f"Only tensors with 2 dimensions are supported, not {list(tensor.shape)}")
    rows = len(tensor)
    for column in normal_(tensor, 0, std, generator).detach().t():
        column[numbagrad.randperm(rows, generator=generator)[: math.ceil(sparsity * rows)]] = 0
    return tensor


# The older and the private names, which many programs use.
uniform, normal, constant, eye, dirac = uniform_, normal_, constant_, eye_, dirac_
orthogonal, sparse, xavier_uniform, xavier_normal = orthogonal_, sparse_, xavier_uniform_, xavier_normal_
kaiming_uniform, kaiming_normal = kaiming_uniform_, kaiming_normal_
_no_grad_uniform_, _no_grad_normal_, _no_grad_trunc_normal_ = uniform_, normal_, trunc_normal_
