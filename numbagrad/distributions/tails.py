"""Distributions with a heavy right tail."""

import math

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.dirichlet import log_beta
from numbagrad.distributions.distribution import Distribution, Sizes
from numbagrad.distributions.gamma import Gamma
from numbagrad.distributions.utils import broadcast_all


class FisherSnedecor(Distribution):
    """The F distribution: `(Chi2(df1) / df1) / (Chi2(df2) / df2)`."""

    has_rsample = True
    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support = constraints.positive

    def __init__(self, df1: Tensor | float, df2: Tensor | float, validate_args: bool | None = None) -> None:
        self.df1, self.df2 = broadcast_all(df1, df2)
        super().__init__(self.df1.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.df2 / (self.df2 - 2).masked_fill(self.df2 <= 2, math.nan)

    @property
    def mode(self) -> Tensor:
        return ((1 - 2 / self.df1) * self.df2 / (self.df2 + 2)).masked_fill(self.df1 <= 2, math.nan)

    @property
    def variance(self) -> Tensor:
        spare = (self.df2 - 4).masked_fill(self.df2 <= 4, math.nan)
        return 2 * self.mean.square() * (self.df1 + self.df2 - 2) / (self.df1 * spare)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        above, below = (Gamma(df / 2, df, False).rsample(sample_shape) for df in (self.df1, self.df2))
        tiny = numbagrad.finfo(above.dtype).tiny
        return (above / below.clamp_min(tiny)).clamp_min(tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b, ratio = self.df1 / 2, self.df2 / 2, self._checked(value) * self.df1 / self.df2
        return a * ratio.log() - (a + b) * ratio.log1p() - value.log() - log_beta(numbagrad.stack([a, b], -1))


class GeneralizedPareto(Distribution):
    """`P(X > x) = (1 + concentration * z) ** (-1 / concentration)`, for `z = (x - loc) / scale` from 0 up.

    At a concentration of 0 that is `exp(-z)`. Below 0, z is at most `-1 / concentration`.
    """

    has_rsample = True
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive, "concentration": constraints.real}

    def __init__(
        self,
        loc: Tensor | float,
        scale: Tensor | float,
        concentration: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self.loc, self.scale, self.concentration = broadcast_all(loc, scale, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        """From `loc` up."""
        end = (self.loc - self.scale / self.concentration).masked_fill(self.concentration >= 0, math.inf)
        return constraints.interval(self.loc, end)

    def _shape(self) -> tuple[Tensor, Tensor]:
        """Where it is exponential, and the concentration with a harmless value there."""
        is_zero = self.concentration.abs() <= 1e-8
        return is_zero, self.concentration.masked_fill(is_zero, 1.0)

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale / (1 - self.concentration).masked_fill(self.concentration >= 1, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        spare = (1 - 2 * self.concentration).masked_fill(self.concentration >= 0.5, math.nan)
        return (self.scale / (1 - self.concentration)).square() / spare

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.icdf(numbagrad.rand(self._extended_shape(sample_shape), dtype=self.loc.dtype))

    def log_survival_function(self, value: Tensor) -> Tensor:
        """`log(1 - cdf(value))`"""
        z, (is_zero, shape) = (self._checked(value) - self.loc) / self.scale, self._shape()
        return -z.where(is_zero, (shape * z).log1p() / shape)

    def log_cdf(self, value: Tensor) -> Tensor:
        """`log(cdf(value))`"""
        return self.cdf(value).log()

    def log_prob(self, value: Tensor) -> Tensor:
        return (1 + self.concentration) * self.log_survival_function(value) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return -self.log_survival_function(value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        hazard, (is_zero, shape) = -(-value).log1p(), self._shape()
        return self.loc + self.scale * hazard.where(is_zero, (shape * hazard).expm1() / shape)

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1
