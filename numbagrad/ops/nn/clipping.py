"""Clipping a whole list of gradients in one native call. These are not differentiated."""

import functools
import math
from collections.abc import Sequence

from numbagrad.core import dtypes
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive
from numbagrad.core.plans.steps import Ref, Scalar
from numbagrad.ir.expr import Expr, cast, maximum, minimum, require, sqrt
from numbagrad.ir.math import elementary

_NOT_FINITE = "error_if_nonfinite is set, and the gradients' norm is non-finite (NaN or infinite)"


def _power(x: Expr, exponent: float) -> Expr:
    if exponent == 1 or math.isinf(exponent):
        return x
    if exponent == 0:
        return cast(x.ne(0), x.dtype)
    return x * x if exponent == 2 else sqrt(x) if exponent == 0.5 else elementary.exp(elementary.log(x) * exponent)


def _plan_norm(plan: Plan, tensors: Sequence[Ref], order: float, finite: bool) -> Ref:
    dtype = functools.reduce(dtypes.promote_types, [x.dtype for x in tensors]).to_real()
    if not dtype.is_floating_point:
        raise RuntimeError(f"a norm needs floating-point tensors, but got {dtype}")
    inner = dtype.arithmetic
    reduction = {math.inf: "max", -math.inf: "min"}.get(order, "sum")
    parts = plan.empty((len(tensors),), inner)
    for i, x in enumerate(tensors):
        part = parts.view((), start=i)
        plan.loop(
            part,
            lambda x: _power(cast(abs(x if x.is_complex else cast(x, inner.name)), inner.name), order),
            x,
            reduction=reduction,
        )
    # The norm of the tensors' norms: for order 0, that counts tensors and not elements.
    total = plan.loop(plan.empty((), inner), lambda x: x if order else _power(x, 0), parts, reduction=reduction)

    def root(total: Expr) -> Expr:
        norm = _power(total, 1 / order) if order and reduction == "sum" else total
        return require(norm < math.inf, norm, RuntimeError, _NOT_FINITE) if finite else norm

    norm = plan.loop(plan.empty((), dtype), root, total)
    plan.constant(norm)
    return norm


def _plan_scaling(plan: Plan, limit: Ref | Scalar, norm: Ref, tensors: Sequence[Ref]) -> None:
    def ratio(limit: Expr, norm: Expr) -> Expr:
        norm = cast(norm, factor.dtype.name)
        return minimum(cast(limit, norm.dtype) / (norm + 1e-6), 1)

    factor = plan.empty((), norm.dtype.arithmetic)
    plan.loop(factor, ratio, limit.view(()) if isinstance(limit, Ref) else limit, norm)
    for x in tensors:
        inner = x.dtype.arithmetic.name
        plan.loop(x, lambda x, factor, inner=inner: cast(x, inner) * cast(factor, inner), x, factor)


@primitive(settings=2)
def total_norm(plan: Plan, *arguments: *tuple[*tuple[Ref, ...], float, bool]) -> Ref:
    """`total_norm(*tensors, order, finite)` is the norm of all their elements. With `finite`, NaN or inf raises."""
    return _plan_norm(plan, arguments[:-2], *arguments[-2:])


@primitive()
def scale_to_norm(plan: Plan, limit: Ref | Scalar, norm: Ref, *tensors: Ref) -> None:
    """Multiply the tensors in place by min(limit / (norm + 1e-6), 1)."""
    _plan_scaling(plan, limit, norm.view(()), tensors)


@primitive(settings=2)
def clip_norm(plan: Plan, limit: Ref | Scalar, *arguments: *tuple[*tuple[Ref, ...], float, bool]) -> Ref:
    """`clip_norm(limit, *tensors, order, finite)` is `total_norm` and then `scale_to_norm`. It returns the norm."""
    norm = _plan_norm(plan, arguments[:-2], *arguments[-2:])
    _plan_scaling(plan, limit, norm, arguments[:-2])
    return norm


@primitive()
def clip_values(plan: Plan, limit: Ref | Scalar, *tensors: Ref) -> None:
    """Clamp the tensors in place to [-limit, limit]."""
    for x in tensors:

        def clipped(x: Expr, limit: Expr, inner: str = x.dtype.arithmetic.name) -> Expr:
            return minimum(maximum(cast(x, inner), -cast(limit, inner)), cast(limit, inner))

        plan.loop(x, clipped, x, limit)
