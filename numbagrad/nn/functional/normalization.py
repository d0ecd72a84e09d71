"""Normalisation."""

from numbagrad.core.tensor import Tensor
from numbagrad.ops.nn.normalisation import channel_norm, frozen_norm, group_norm, layer_norm, rms_norm
from numbagrad.ops.reduce.norms import vector_norm
from numbagrad.ops.registry import write_out

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "local_response_norm", "normalize", "rms_norm"]


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel of (N, C, ...): in training by the batch's statistics, else by the running ones."""
    if eps < 0 or (training and not eps):
        raise ValueError(f"batch_norm eps must be positive in training and non-negative otherwise, but got {eps}")
    if input._layout.shape == (0,):
        return input.clone()
    if training:
        return channel_norm(input, weight, bias, eps, running_mean, running_var, momentum, True)
    return frozen_norm(input, weight, bias, eps, running_mean, running_var)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel of each sample of (N, C, ...)."""
    if use_input_stats:
        return channel_norm(input, weight, bias, eps, running_mean, running_var, momentum, False)
    return frozen_norm(input.contiguous(), weight, bias, eps, running_mean, running_var)


def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12, out: Tensor | None = None) -> Tensor:
    """Divide the vectors along a dim by max(their norm, eps)."""
    result = input / vector_norm(input, p, dim, True).clamp_min(eps)
    return result if out is None else write_out(result, out)


def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """input / (k + alpha * the mean square of `size` neighbouring channels) ** beta"""
    if input.ndim < 3:
        raise ValueError(f"Expected 3D or higher dimensionality input (got {input.ndim} dimensions)")
    samples, channels, *rest = input.shape
    squares = input.new_zeros(samples, channels + size - 1, *rest)
    squares.narrow(1, size // 2, channels).copy_(input.square())
    return input / (squares.unfold(1, size, 1).mean(-1) * alpha + k).pow(beta)
