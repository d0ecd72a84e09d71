"""Parameters as one flat vector."""

from collections.abc import Iterable

import numbagrad
from numbagrad.core.tensor import Tensor

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters flattened and joined into one new vector."""
    return numbagrad.cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """The inverse of `parameters_to_vector`: make each parameter a view of its part of the vector."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"expected a Tensor, but got {type(vec).__name__}")
    start = 0
    for parameter in parameters:
        parameter.data = vec.detach()[start : start + parameter.numel()].view_as(parameter)
        start += parameter.numel()
