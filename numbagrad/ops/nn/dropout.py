"""Dropout: coin flips kept as one byte each, and a formula that applies them."""

import math

from numbagrad.core import dtypes
from numbagrad.core.layout import Layout, layout_following
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive
from numbagrad.core.plans.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, where
from numbagrad.ops.elementwise.pointwise import pointwise
from numbagrad.ops.random.draws import draw_coin_flips
from numbagrad.ops.random.generator import default_generator
from numbagrad.ops.registry import op

_SELU_FLOOR = -1.7580993408473766  # what SELU gives far below zero


@primitive(settings=2)
def _dropout_mask(plan: Plan, state: Ref, keep: Scalar, x: Layout, axes: int | None) -> Ref:
    """One flip for each element, or for each position in the first few axes."""
    if not x.dtype.is_floating_point:
        raise RuntimeError(f"dropout needs a floating-point input, but got {x.dtype}")
    if axes is None:
        return draw_coin_flips(plan, state, plan.allocate(layout_following(x.shape, dtypes.bool, [x])), keep)
    if x.ndim < axes:
        raise RuntimeError(f"dropping channels takes {axes} dims or more, but the input has shape {list(x.shape)}")
    return draw_coin_flips(plan, state, plan.empty(x.shape[:axes] + (1,) * (x.ndim - axes), dtypes.bool), keep)


@pointwise(masks=(1,))
def _dropout(x: Expr, kept: Expr, scale: Expr) -> Expr:
    return x * where(kept, scale, 0)


@pointwise(masks=(1,))
def _alpha_dropout(x: Expr, kept: Expr, scale: Expr, p: Expr) -> Expr:
    return x * where(kept, scale, 0) + scale * _SELU_FLOOR * where(kept, -p, 1 - p)


def drop(x: Tensor, p: float, train: bool, inplace: bool, axes: int | None = None, alpha: bool = False) -> Tensor:
    """Drop elements, or whatever follows the first `axes` axes. `alpha` keeps the mean and variance of SELU."""
    if not 0 <= p <= 1:
        raise RuntimeError(f"the dropout probability must be from 0 to 1, but is {p}")
    if not train or p == 0:
        return x
    if p == 1:
        return x.mul_(0) if inplace else x * 0
    p = float(p)
    kept = _dropout_mask(default_generator._state, 1 - p, x._layout, axes)
    if alpha:
        scale = 1 / math.sqrt((1 - p) * (1 + p * _SELU_FLOOR**2))
        return (_alpha_dropout.inplace if inplace else _alpha_dropout.call)(x, kept, scale, p)
    return (_dropout.inplace if inplace else _dropout.call)(x, kept, 1 / (1 - p))


@op(method=False)
def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """If `train`, zero each element with probability `p`, and divide the rest by 1 - p. Otherwise return the input."""
    return drop(input, p, train, False)
