"""Normalisation within each sample."""

import numbers
from collections.abc import Sequence
from typing import Any

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.device import DeviceLike
from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.nn import functional as F
from numbagrad.nn import init
from numbagrad.nn.modules.module import Module

__all__ = ["GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


def add_parameters(
    layer: Module, shape: Sequence[int], device: DeviceLike, dtype: dtypes.dtype | None, **wanted: bool
) -> None:
    """Give a layer each of these parameters, or None in its place, and initialise them."""
    for name, present in wanted.items():
        if present:
            setattr(layer, name, Parameter(numbagrad.empty(shape, device=device, dtype=dtype)))
        else:
            layer.register_parameter(name, None)
    layer.reset_parameters()


def reset_affine(weight: Tensor | None, bias: Tensor | None = None) -> None:
    """Set a norm's weight to 1 and its bias to 0, where it has them."""
    if weight is not None:
        init.ones_(weight)
    if bias is not None:
        init.zeros_(bias)


def _as_shape(sizes: Any) -> tuple[int, ...]:
    return (int(sizes),) if isinstance(sizes, numbers.Integral) else tuple(sizes)


class LayerNorm(Module):
    """Standardises (*, *normalized_shape) over those last axes, then scales and shifts each element.

        output = (input - mean) / sqrt(variance + eps) * weight + bias

    The variance is biased. `weight` and `bias` have the shape `normalized_shape`, and exist only with
    `elementwise_affine`. Training and evaluation are the same.

    >>> nn.LayerNorm(2, eps=0.0)(numbagrad.tensor([[1.0, 3.0], [8.0, 0.0]])).tolist()
    [[-1.0, 1.0], [1.0, -1.0]]
    """

    weight: Parameter
    bias: Parameter

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.eps, self.elementwise_affine = _as_shape(normalized_shape), eps, elementwise_affine
        add_parameters(
            self, self.normalized_shape, device, dtype, weight=elementwise_affine, bias=elementwise_affine and bias
        )

    def reset_parameters(self) -> None:
        """Set `weight` to 1 and `bias` to 0."""
        if self.elementwise_affine:
            reset_affine(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return (
            f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}, "
            f"bias={self.bias is not None}"
        )


class RMSNorm(Module):
    """Divides (*, *normalized_shape) by its root mean square over those last axes, then scales each element.

        output = x / sqrt(mean(x ** 2) + eps) * weight

    `weight` has the shape `normalized_shape`, and exists only with `elementwise_affine`. `eps` defaults to the machine
    epsilon of float32, or for a float64 input to that of float64.
    """

    weight: Parameter

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.eps, self.elementwise_affine = _as_shape(normalized_shape), eps, elementwise_affine
        add_parameters(self, self.normalized_shape, device, dtype, weight=elementwise_affine)

    def reset_parameters(self) -> None:
        """Set `weight` to 1."""
        if self.elementwise_affine:
            reset_affine(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"


class GroupNorm(Module):
    """Standardises each of `num_groups` runs of channels in each sample of (N, C, *), then scales and shifts.

        output = (input - mean) / sqrt(variance + eps) * weight + bias

    The mean and the biased variance are over a group's channels and all later axes. `weight` and `bias` are
    (num_channels,), and exist only with `affine`.
    """

    weight: Parameter
    bias: Parameter

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if num_channels % num_groups:
            raise ValueError(f"num_channels={num_channels} does not split evenly into num_groups={num_groups}")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        add_parameters(self, (num_channels,), device, dtype, weight=affine, bias=affine and bias)

    def reset_parameters(self) -> None:
        """Set `weight` to 1 and `bias` to 0."""
        if self.affine:
            reset_affine(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return (
            f"{self.num_groups}, {self.num_channels}, eps={self.eps}, affine={self.affine}, "
            f"bias={self.bias is not None}"
        )


class LocalResponseNorm(Module):
    """Damps each element of (N, C, *) by the mean square of the `size` channels around it, with zeros past the ends.

    output = input / (k + alpha * mean square) ** beta
    """

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return f"{self.size}, alpha={self.alpha}, beta={self.beta}, k={self.k}"
