"""Limiting gradients, in place."""

from collections.abc import Iterable

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.ops.nn import clipping
from numbagrad.ops.sparse.building import coalesced
from numbagrad.ops.sparse.tensor import SparseTensor

__all__ = ["clip_grad_norm", "clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "get_total_norm"]

Tensors = Tensor | Iterable[Tensor]


def _gradients(parameters: Tensors) -> list[Tensor]:
    grads = [p._grad for p in ([parameters] if isinstance(parameters, Tensor) else parameters) if p._grad is not None]
    return list(map(_elements, grads)) if SparseTensor in map(type, grads) else grads


def _elements(grad: Tensor) -> Tensor:
    """A sparse gradient is coalesced in place, so that its values are its elements."""
    if not isinstance(grad, SparseTensor):
        return grad
    merged = coalesced(grad)
    return grad.hold(merged.pattern, merged.entries).entries


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients in place, so that their norm as one vector is at most `max_norm`. Returns the norm before.

    With `error_if_nonfinite`, a norm that is NaN or infinite raises. `foreach` changes nothing.

    >>> weight = nn.Parameter(numbagrad.zeros(2))
    >>> weight.grad = numbagrad.tensor([3.0, 4.0])
    >>> nn.utils.clip_grad_norm_(weight, max_norm=1.0).item(), weight.grad
    (5.0, tensor([0.6000, 0.8000]))
    """
    grads = _gradients(parameters)
    return clipping.clip_norm(max_norm, *grads, float(norm_type), error_if_nonfinite) if grads else numbagrad.zeros(())


clip_grad_norm = clip_grad_norm_


def get_total_norm(
    tensors: Tensors, norm_type: float | str = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """The norm of the tensors, taken as one vector."""
    tensors = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    return clipping.total_norm(*tensors, float(norm_type), error_if_nonfinite) if tensors else numbagrad.zeros(())


def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale the gradients as `clip_grad_norm_` would if their norm were `total_norm`."""
    clipping.scale_to_norm(max_norm, total_norm, *_gradients(parameters))


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each element of the gradients to [-clip_value, clip_value]."""
    clipping.clip_values(clip_value, *_gradients(parameters))
