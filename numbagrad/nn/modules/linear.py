"""Fully connected layers."""

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.device import DeviceLike
from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.nn import functional as F
from numbagrad.nn import init
from numbagrad.nn.modules.module import Module

__all__ = ["Bilinear", "Identity", "Linear"]


class Identity(Module):
    """Returns its input. It accepts any settings, so that it can stand in for any layer."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


def _add_parameters(
    layer: Module, shape: tuple[int, ...], bias: bool, device: DeviceLike, dtype: dtypes.dtype | None
) -> None:
    layer.weight = Parameter(numbagrad.empty(shape, device=device, dtype=dtype))
    if bias:
        layer.bias = Parameter(numbagrad.empty(shape[:1], device=device, dtype=dtype))
    else:
        layer.register_parameter("bias", None)


class Linear(Module):
    """`input @ weight.T + bias`, from (*, in_features) to (*, out_features).

    `weight` is (out_features, in_features) and `bias` is (out_features,), or None with `bias=False`.

    >>> layer = nn.Linear(4, 3)
    >>> layer(numbagrad.ones(5, 4)).shape, layer.weight.shape
    (torch.Size([5, 3]), torch.Size([3, 4]))
    """

    weight: Parameter
    bias: Parameter

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        _add_parameters(self, (out_features, in_features), bias, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the parameters uniformly from within 1 / sqrt(in_features) of zero."""
        init.uniform_by_fan_in(self.weight, self.bias, self.weight.shape[1])

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class NonDynamicallyQuantizableLinear(Linear):
    """The class of MultiheadAttention's output projection in PyTorch's printouts and pickles."""


class Bilinear(Module):
    """`output[k] = input1 @ weight[k] @ input2 + bias[k]`, for each pair of vectors.

    It takes (*, in1_features) and (*, in2_features) to (*, out_features). `weight` is
    (out_features, in1_features, in2_features) and `bias` is (out_features,).
    """

    weight: Parameter
    bias: Parameter

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        _add_parameters(self, (out_features, in1_features, in2_features), bias, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the parameters uniformly from within 1 / sqrt(in1_features) of zero."""
        init.uniform_by_fan_in(self.weight, self.bias, self.weight.shape[1])

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        return (
            f"in1_features={self.in1_features}, in2_features={self.in2_features}, "
            f"out_features={self.out_features}, bias={self.bias is not None}"
        )
