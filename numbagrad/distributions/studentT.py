"""Student's t distribution."""

import math

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.chi2 import Chi2
from numbagrad.distributions.distribution import Sizes
from numbagrad.distributions.families import LocationScale
from numbagrad.distributions.utils import broadcast_all


class StudentT(LocationScale):
    """A bell with heavy tails, which tends to `Normal(loc, scale)` as its degrees of freedom, `df`, grow.

    The density is proportional to `(1 + z**2 / df) ** (-(df + 1) / 2)`, where `z = (x - loc) / scale`.
    """

    arg_constraints = {"df": constraints.positive, **LocationScale.arg_constraints}

    def __init__(
        self,
        df: Tensor | float,
        loc: Tensor | float = 0.0,
        scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self.df, loc, scale = broadcast_all(df, loc, scale)
        super().__init__(loc, scale, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc.masked_fill(self.df <= 1, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / (self.df - 2).masked_fill(self.df <= 2, 1)
        return finite.masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        noise = numbagrad.randn(self._extended_shape(sample_shape), dtype=self.df.dtype)
        return self.loc + self.scale * noise * (Chi2(self.df, False).rsample(sample_shape) / self.df).rsqrt()

    def _log_normaliser(self) -> Tensor:
        return self.scale.log() + (math.pi * self.df).log() / 2 + (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()

    def log_prob(self, value: Tensor) -> Tensor:
        return -(self.df + 1) / 2 * (self._standardised(value).square() / self.df).log1p() - self._log_normaliser()

    def entropy(self) -> Tensor:
        power = (self.df + 1) / 2
        return self._log_normaliser() + power * (power.digamma() - (self.df / 2).digamma())
