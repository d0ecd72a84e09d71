"""Variance, standard deviation and covariance."""

import warnings

from numbagrad.core import dtypes
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Dims
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.plans.loop import Immediate
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import complex_form_of, primitive, reverse_of
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, cast, maximum, sqrt, where
from numbagrad.ops.linalg.matmul import matrix_product
from numbagrad.ops.reduce.planning import Reduction, Spread, identity, require_floating, spread
from numbagrad.ops.registry import op


def deviations(x: Expr, mean: Expr) -> tuple[Expr, Expr]:
    """An element's distance from the mean, and its square."""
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
    freedom = max(over.count - correction, 0) * 1.0
    if not freedom:
        warnings.warn(
            f"{name}(): {over.count} elements with correction {correction} leave no degrees of freedom", stacklevel=2
        )
    mean = over.reduce(plan, "mean", x.dtype.arithmetic, identity, x)
    totals, counts = over.sums(plan, deviations, x, mean), (Immediate(over.count, float), Immediate(freedom, float))
    out = over.finish(plan, x.dtype, _deviation if name == "std" else _variance, *totals, *counts)
    how = Spread(over, _std_backward if name == "std" else _var_backward)
    plan.save(x, mean, *[out] * (name == "std"), freedom=freedom, how=how)
    return out


@complex_form_of(_dispersion)
def _complex_dispersion(z: Tensor, dim: Dims, keepdim: bool, correction: float, name: str) -> Tensor:
    real, imag = (_dispersion(part, dim, keepdim, correction, name) for part in (z.real, z.imag))
    return real + imag if name == "var" else (real + 1j * imag).abs()


@reverse_of(_dispersion)
def _dispersion_reverse(
    needs: Needs, grad: Tensor, x: Tensor, mean: Tensor, *std: Tensor, freedom: float, how: Spread
) -> Gradients:
    if is_grad_enabled():  # the saved mean has no history, which higher derivatives need
        mean = x.mean(how.over.axes, True)
    return (spread(grad, x, mean, freedom, *std, how),)


def _settings(dim: Dims, unbiased: bool | None, keepdim: bool, correction: float | None) -> tuple[Dims, bool, float]:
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
    """The variance over `dim`, by default over all: sum((x - mean) ** 2) / max(n - correction, 0).

    `correction` is 1 by default, which gives the sample variance. `unbiased=False` is another way to say 0.

    >>> x = numbagrad.tensor([1.0, 3.0])
    >>> x.var(), x.var(correction=0)
    (tensor(2.), tensor(1.))
    """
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
    """The standard deviation: the square root of `var` with the same arguments. Where it is 0, so is its gradient."""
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
    """The pair of `var` and `mean` over the same dims."""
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
    """The pair of `std` and `mean` over the same dims."""
    settings = _settings(dim, unbiased, keepdim, correction)
    return _dispersion(input, *settings, "std"), input.mean(*settings[:2])


def _checked_weights(weights: Tensor | None, name: str, count: int, floating: bool) -> Tensor | None:
    if weights is None:
        return None
    if weights.ndim > 1 or weights.numel() != count or weights.dtype.category != 1 + floating:
        kind = "floating point" if floating else "integral"
        raise RuntimeError(f"cov(): expected {name} to be {count} {kind} values, but got {weights._layout}")
    if (weights < 0).any():
        raise RuntimeError(f"cov(): {name} has a negative weight, {weights.min().item()}")
    return weights


def _rounded_sum(weights: Tensor) -> Tensor:
    """A sum that is rounded only once. The degrees of freedom subtract such sums, which magnifies their errors."""
    return weights.sum(dtype=dtypes.float64).to(weights.dtype) if weights.dtype.is_floating_point else weights.sum()


@op()
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The (v, v) covariances of v variables, from a (v, n) matrix of n observations. One variable gives a 0-d tensor.

    Sums of products are divided by n - `correction`. `fweights` are n integers that say how often each observation
    occurred, and `aweights` are n floats that say how much each matters. With w their product, the means and sums are
    weighted by w, and the divisor is sum(w) - correction * sum(w * aweights) / sum(w).
    """
    if input.ndim > 2 or input.dtype.name == "bool":
        raise RuntimeError(f"cov(): expected a scalar, vector or matrix of numbers, but got {input._layout}")
    x = input if input.ndim == 2 else input.reshape(1, input.numel())
    count = x.shape[1]
    weights = _checked_weights(fweights, "fweights", count, False)
    if _checked_weights(aweights, "aweights", count, True) is not None:
        weights = aweights if weights is None or aweights is None else weights * aweights
    if weights is None:
        centred = x - x.sum(1, True) / count
        return (matrix_product(centred, centred.conj(), False, True) / max(count - correction, 0)).squeeze()
    total = _rounded_sum(weights)
    if count and not total:
        raise RuntimeError("cov(): the weights add up to 0, so there is no weighted mean")
    lost = correction if aweights is None else correction * _rounded_sum(weights * aweights) / total
    centred = x - (x * weights).sum(1, True) / total
    return (matrix_product(centred, centred.conj() * weights, False, True) / (total - lost).clamp(min=0)).squeeze()


@op()
def corrcoef(input: Tensor) -> Tensor:
    """The Pearson correlations of a matrix's rows: cov[i, j] / sqrt(cov[i, i] * cov[j, j]), clamped to [-1, 1]."""
    covariance = cov(input)
    if not covariance.ndim:
        return covariance / covariance
    deviation = covariance.diagonal().real.sqrt()
    ratios = covariance / deviation.unsqueeze(1) / deviation
    return ratios._as_real().clamp(-1, 1)._as_complex() if ratios.dtype.is_complex else ratios.clamp(-1, 1)
