"""Fully connected layers."""

from numbagrad.core.tensor import Tensor
from numbagrad.ops.matmul import linear

__all__ = ["bilinear", "linear"]


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output feature k."""
    batch = input1.shape[:-1]
    if weight.ndim != 3 or input2.shape[:-1] != batch or input1.shape[-1:] + input2.shape[-1:] != weight.shape[1:]:
        raise RuntimeError(
            f"bilinear(): inputs {list(input1.shape)} and {list(input2.shape)} do not fit a weight {list(weight.shape)}"
        )
    outputs, first, second = weight.shape
    if bias is not None and bias.shape != (outputs,):
        raise RuntimeError(f"bilinear(): a bias {list(bias.shape)} does not fit a weight {list(weight.shape)}")
    partial = linear(input2, weight.reshape(outputs * first, second)).view(*batch, outputs, first)
    result = (partial * input1.unsqueeze(-2)).sum(-1)
    return result if bias is None else result + bias
