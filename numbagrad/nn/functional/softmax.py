"""Softmax and its relatives."""

import warnings

from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor
from numbagrad.ops.reduce.softmax import Mode, normalised_exp

__all__ = ["gumbel_softmax", "log_softmax", "softmax", "softmin"]


def _implicit_dim(name: str, input: Tensor, stacklevel: int) -> int:
    dim = 0 if input.ndim in (0, 1, 3) else 1
    message = f"Implicit dimension choice for {name} is deprecated: pass dim={dim} to keep this result"
    warnings.warn(message, stacklevel=stacklevel)
    return dim


def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None) -> Tensor:
    """exp(x) / sum(exp(x)) along `dim`, without overflow. The input is first converted to any `dtype`.

    >>> F.softmax(numbagrad.tensor([1.0, 3.0]).log(), 0)
    tensor([0.2500, 0.7500])
    """
    dim = _implicit_dim("softmax", input, _stacklevel) if dim is None else dim
    return normalised_exp(input if dtype is None else input.to(dtype), dim, Mode.SOFTMAX)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None
) -> Tensor:
    """x - log(sum(exp(x))) along `dim`, which stays finite where `softmax` would round to 0."""
    dim = _implicit_dim("log_softmax", input, _stacklevel) if dim is None else dim
    return normalised_exp(input if dtype is None else input.to(dtype), dim, Mode.LOGARITHM)


def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None) -> Tensor:
    """`softmax` of -x, which gives the least element the greatest weight."""
    return softmax(-input, dim, _stacklevel + 1, dtype)


def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    """A differentiable sample of a class: softmax((logits + Gumbel noise) / tau) along `dim`.

    A `hard` sample is one-hot, with the gradient of the soft one. `eps` has no effect, as in PyTorch.
    """
    soft = softmax((logits - logits.new_empty(logits.shape).exponential_().log()) / tau, dim)
    if not hard:
        return soft
    return soft.new_zeros(soft.shape).scatter_(dim, soft.argmax(dim, True), 1.0) - soft.detach() + soft
