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
    """(x - mean) / sqrt(variance + eps) * weight + bias, for each channel of (N, C, ...). The other tensors are (C,).

    In `training` the statistics are the batch's, with the biased variance. The running ones, if given, then move in
    place by the fraction `momentum` towards the mean and the unbiased variance. Otherwise the running ones are used.

    >>> mean, var = numbagrad.zeros(1), numbagrad.ones(1)
    >>> F.batch_norm(numbagrad.tensor([[1.0], [5.0]]), mean, var, training=True, momentum=0.5).flatten().round()
    tensor([-1.,  1.])
    >>> mean, var
    (tensor([1.5000]), tensor([4.5000]))
    """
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
    """`batch_norm` with separate statistics for each channel of each sample of (N, C, ...).

    The running statistics move towards their averages over the batch, and are used only if not `use_input_stats`.
    """
    if use_input_stats:
        return channel_norm(input, weight, bias, eps, running_mean, running_var, momentum, False)
    return frozen_norm(input.contiguous(), weight, bias, eps, running_mean, running_var)


def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12, out: Tensor | None = None) -> Tensor:
    """Divide each vector along `dim` by max(its p-norm, eps).

    >>> F.normalize(numbagrad.tensor([[3.0, 4.0]]))
    tensor([[0.6000, 0.8000]])
    """
    result = input / vector_norm(input, p, dim, True).clamp_min(eps)
    return result if out is None else write_out(result, out)


def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """x / (k + alpha * m) ** beta, for (N, C, ...), where m is the mean square of the `size` channels around x.

    Channels beyond either end count as zeros.
    """
    if input.ndim < 3:
        raise ValueError(f"local_response_norm takes (N, C, *size), but the input has shape {list(input.shape)}")
    if not input.numel():
        return input
    samples, channels, *rest = input.shape
    squares = input.new_zeros(samples, channels + size - 1, *rest)
    squares.narrow(1, size // 2, channels).copy_(input.square())
    windows = squares.unfold(1, size, 1)
    return input / ((windows.mean(-1) if input.dtype.is_inexact else windows.sum(-1) // size) * alpha + k).pow(beta)
