"""Folding a batch norm, in evaluation mode, into the layer before it."""

import copy
from typing import Any

from numbagrad.core.tensor import Parameter, Tensor

__all__ = ["fuse_conv_bn_eval", "fuse_conv_bn_weights", "fuse_linear_bn_eval"]


def fuse_conv_bn_weights(
    conv_w: Tensor,
    conv_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
    transpose: bool = False,
) -> tuple[Parameter, Parameter]:
    """The weight and the bias that do the work of both. `transpose` is for a transposed convolution."""
    scale = (bn_rv + bn_eps).rsqrt() * (1 if bn_w is None else bn_w)
    bias = ((0 if conv_b is None else conv_b) - bn_rm) * scale + (0 if bn_b is None else bn_b)
    weight = conv_w * scale.view(-1, *[1] * (conv_w.ndim - 1 - transpose))
    like = bn_rm.new_empty(0, dtype=conv_w.dtype) if conv_b is None else conv_b
    return Parameter(weight.to(conv_w), conv_w.requires_grad), Parameter(bias.to(like), like.requires_grad)


def fuse_conv_bn_eval(conv: Any, bn: Any, transpose: bool = False) -> Any:
    """A copy of the layer that gives what it and then the batch norm would."""
    if conv.training or bn.training or bn.running_mean is None:
        raise AssertionError("only layers in evaluation mode, with running statistics, can be fused")
    fused, statistics = copy.deepcopy(conv), (bn.running_mean, bn.running_var, bn.eps)
    fused.weight, fused.bias = fuse_conv_bn_weights(
        fused.weight, fused.bias, *statistics, bn.weight, bn.bias, transpose
    )
    return fused


def fuse_linear_bn_eval(linear: Any, bn: Any) -> Any:
    """`fuse_conv_bn_eval`, for a `Linear`."""
    return fuse_conv_bn_eval(linear, bn)
