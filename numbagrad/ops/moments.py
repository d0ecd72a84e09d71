"""Variance and standard deviation."""

import warnings
from typing import Any

from numbagrad.core.graph import Needs
from numbagrad.core.layout import Dims
from numbagrad.core.loop import Number
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import primitive
from numbagrad.core.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.kernels.expr import Expr, cast, maximum, sqrt, where
from numbagrad.ops.reducing import Reduction, Spread, identity, require_floating, spread
from numbagrad.ops.registry import op


def deviations(x: Expr, mean: Expr) -> tuple[Expr, Expr]:
    return x - mean, (x - mean) * (x - mean)


def _variance(residue: Expr, squares: Expr, count: Expr, freedom: Expr) -> Expr:
    """The deviations sum to `residue`, not 0, because the mean was rounded. That matters far from zero."""
    return maximum(squares - residue * (residue / cast(count, squares.dtype)), 0) / cast(freedom, squares.dtype)


def _deviation(*totals: Expr) -> Expr:
    return sqrt(_variance(*totals))


def _var_backward(g: Expr, x: Expr, mean: Expr, freedom: Expr) -> Expr:
    return g * (2 / cast(freedom, g.dtype)) * (x - mean)


def _std_backward(g: Expr, x: Expr, mean: Expr, freedom: Expr, std: Expr) -> Expr:
    return _var_backward(where(std.eq(0), 0, g / (2 * std)), x, mean, freedom)


@primitive(settings=4)
def _dispersion(plan: Plan, x: Ref, dim: Dims, keepdim: bool, correction: float, name: str) -> Ref:
    require_floating(name, x.dtype)
    plan.name, over = name, Reduction(x.shape, dim, keepdim)
    freedom = float(max(over.count - correction, 0))
    if not freedom:
        warnings.warn(f"{name}(): degrees of freedom is <= 0 for {over.count} elements", stacklevel=2)
    mean = over.reduce(plan, "mean", x.dtype.arithmetic, identity, x)
    totals, counts = over.sums(plan, deviations, x, mean), (Number(over.count, float), Number(freedom, float))
    out = over.finish(plan, x.dtype, _deviation if name == "std" else _variance, *totals, *counts)
    how = Spread(over, _std_backward if name == "std" else _var_backward)

    def rule(needs: Needs, grad: Tensor, x: Tensor, mean: Tensor, *std: Tensor) -> tuple[Tensor]:
        if is_grad_enabled():
            mean = x.mean(over.axes, True)
        return (spread(grad, x, mean, freedom, *std, how),)

    plan.derive(rule, x, mean, *[out] * (name == "std"))
    return out


def _settings(dim: Any, unbiased: bool | None, keepdim: bool, correction: float | None) -> tuple[Any, bool, float]:
    if type(dim) is bool:  # var(x, unbiased)
        dim, unbiased = None, dim
    if unbiased is None:
        return dim, keepdim, 1 if correction is None else correction
    if correction is not None:
        raise TypeError(f"give unbiased ({unbiased}) or correction ({correction}), not both")
    return dim, keepdim, int(unbiased)


@op()
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    return _dispersion(input, *_settings(dim, unbiased, keepdim, correction), "var")


@op()
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    return _dispersion(input, *_settings(dim, unbiased, keepdim, correction), "std")


@op(method=False)
def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    settings = _settings(dim, unbiased, keepdim, correction)
    return _dispersion(input, *settings, "var"), input.mean(*settings[:2])


@op(method=False)
def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    settings = _settings(dim, unbiased, keepdim, correction)
    return _dispersion(input, *settings, "std"), input.mean(*settings[:2])
