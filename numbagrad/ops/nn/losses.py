"""Losses that are a formula of each element. Forward and backward are each one pass, with the sum or mean fused in."""

import math
from collections.abc import Callable
from typing import Any

from numbagrad.core import dtypes
from numbagrad.core.layout import broadcast_shapes
from numbagrad.core.plans.loop import Store
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import Primitive
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, cast, constant, define, maximum, require, where
from numbagrad.ir.math.elementary import exp, log, sigmoid
from numbagrad.ir.math.powers import log1p, softplus
from numbagrad.ops.elementwise.pointwise import Pointwise
from numbagrad.ops.elementwise.where_clamp import held_above
from numbagrad.ops.reduce.planning import require_floating


def check_reduction(reduction: str) -> None:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', but is {reduction!r}")


def loss(settings: int = 0, **options: Any) -> Callable[[Callable[..., Expr]], Callable[..., Tensor]]:
    """Turn a formula, as `Pointwise` takes it, into a primitive whose last argument is the reduction."""

    def build(formula: Callable[..., Expr]) -> Callable[..., Tensor]:
        elements = Pointwise(formula, settings=settings, **options)

        def planner(plan: Plan, *args: Any) -> Ref:
            reduction = args[-1]
            check_reduction(reduction)
            operands, tensors, value = elements.value_of(args[:-1])
            dtype = dtypes.BY_NAME[value.dtype]
            if reduction == "none":
                return elements.plan_new(plan, *args[:-1])
            if reduction == "mean":
                require_floating(plan.name, dtype)
            out, shape = plan.empty((), dtype), broadcast_shapes(*[x.shape for x in tensors])
            elements.compute(plan, shape, operands, Store(out, cast(value, dtype.arithmetic.name), reduction))
            return out

        return Primitive(planner, settings + 1, elements.name).call

    return build


@define(lambda g, out, x: 2 * g * x)
def _square(x: Expr) -> Expr:
    return x * x


def _hinge(x: Expr) -> Expr:
    return where(x < 0, 0, x)


@loss()
def mse_loss(x: Expr, target: Expr) -> Expr:
    return _square(x - target)


@loss(difference=True)
def l1_loss(x: Expr, target: Expr) -> Expr:
    return abs(x - target)


@loss(constants=2)
def smooth_l1_loss(x: Expr, target: Expr, beta: Expr) -> Expr:
    return _huber(x - target, beta) / beta


@loss(constants=2)
def huber_loss(x: Expr, target: Expr, delta: Expr) -> Expr:
    return _huber(x - target, delta)


@define(lambda g, out, x, delta: (g * where(x < -delta, -delta, where(x > delta, delta, x)), None))
def _huber(x: Expr, delta: Expr) -> Expr:
    return where(abs(x) < delta, 0.5 * x * x, delta * (abs(x) - 0.5 * delta))


@define(lambda g, out, p, y: (g * (p - y) / maximum((1 - p) * p, 1e-12), g * (log1p(-p) - log(p))))
def _bernoulli_surprise(p: Expr, y: Expr) -> Expr:
    return (y - 1) * maximum(log1p(-p), -100) - y * maximum(log(p), -100)


def _probability(x: Expr, name: str) -> Expr:
    return require((x >= 0) & (x <= 1), x, RuntimeError, f"binary_cross_entropy: the {name} must lie in [0, 1]")


@loss()
def binary_cross_entropy(x: Expr, target: Expr, weight: Expr | None) -> Expr:
    value = _bernoulli_surprise(_probability(x, "input"), _probability(target, "target"))
    return value if weight is None else value * weight


def _logit_slopes(g: Expr, out: Expr, x: Expr, y: Expr, boost: Expr) -> tuple[Expr, Expr, Expr]:
    yes, no = boost * y, 1 - y
    tail = (yes + no) * sigmoid(where(x > 0, -x, x))  # `abs` would lose the curvature at 0
    slope = where(x > 0, no - tail, tail - yes)
    return g * slope, g * ((boost - 1) * softplus(-x) - x), g * y * softplus(-x)


@define(_logit_slopes)
def _logit_surprise(x: Expr, y: Expr, boost: Expr) -> Expr:
    """yes * softplus(-x) + no * softplus(x). No term cancels another, so both tails keep their digits."""
    yes, no = boost * y, 1 - y
    return (yes + no) * softplus(-abs(x)) + where(x > 0, no, -yes) * x


@loss()
def binary_cross_entropy_with_logits(x: Expr, target: Expr, weight: Expr | None, positive: Expr | None) -> Expr:
    value = _logit_surprise(x, target, constant(1 if positive is None else positive, x.dtype))
    return value if weight is None else value * weight


@define(lambda g, out, x: g * (log(x) + x / x))
def _x_log_x(x: Expr) -> Expr:
    return where(x.eq(0), 0, x * log(x))


@loss(settings=1, copied=(0, 1))
def kl_div(x: Expr, target: Expr, log_target: bool) -> Expr:
    return exp(target) * (target - x) if log_target else _x_log_x(target) - target * x


@loss(settings=2, copied=(0, 1))
def poisson_nll_loss(x: Expr, target: Expr, eps: Expr, log_input: bool, full: bool) -> Expr:
    value = exp(x) - target * x if log_input else x - target * log(x + eps)
    if not full:
        return value
    count = where(target <= 1, 1, target)
    return value + where(target <= 1, 0, count * log(count) - count + 0.5 * log(2 * math.pi * count))


@loss(difference=True, copied=(2,))
def gaussian_nll_loss(x: Expr, target: Expr, var: Expr, eps: Expr, offset: Expr) -> Expr:
    var = held_above(require(~(var < 0), var, ValueError, "gaussian_nll_loss: a variance in var is negative"), eps)
    return 0.5 * (log(var) + _square(x - target) / var) + offset


@loss()
def soft_margin_loss(x: Expr, target: Expr) -> Expr:
    return softplus(-target * x)


@loss(difference=True, copied=(2,))
def margin_ranking_loss(first: Expr, second: Expr, target: Expr, margin: Expr) -> Expr:
    return _hinge(-target * (first - second) + margin)


@loss(copied=(0, 1))
def hinge_embedding_loss(x: Expr, target: Expr, margin: Expr) -> Expr:
    return where(target.ne(1), _hinge(margin - x), 0) + where(target.ne(-1), x, 0)


@loss(copied=(1,))
def cosine_embedding_loss(cosine: Expr, target: Expr, margin: Expr) -> Expr:
    return where(target.eq(1), 1 - cosine, where(target.eq(-1), _hinge(cosine - margin), 0))


@loss(difference=True)
def triplet_loss(near: Expr, far: Expr, margin: Expr) -> Expr:
    return _hinge(margin + (near - far))
