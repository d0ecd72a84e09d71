"""The Cauchy distribution."""

import math

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.distributions.distribution import Sizes
from numbagrad.distributions.families import LocationScale


class Cauchy(LocationScale):
    """With density `1 / (pi * scale * (1 + z**2))`, where `z = (x - loc) / scale`. Its median is `loc`.

    The tails are too heavy for moments: `mean` is NaN and `variance` is infinite.
    """

    @property
    def mean(self) -> Tensor:
        return numbagrad.full_like(self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        return numbagrad.full_like(self.loc, math.inf)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.loc + self.scale * self.loc.new_empty(self._extended_shape(sample_shape)).cauchy_()

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardised(value).square().log1p() - (math.pi * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._standardised(value).atan() / math.pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (math.pi * (value - 0.5)).tan()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()
