"""The absolute values of distributions that are symmetric about 0."""

import math

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.cauchy import Cauchy
from numbagrad.distributions.distribution import Distribution
from numbagrad.distributions.families import LocationScale
from numbagrad.distributions.normal import Normal
from numbagrad.distributions.transformed_distribution import TransformedDistribution
from numbagrad.distributions.transforms import AbsTransform


class _Half(TransformedDistribution):
    _whole: type[LocationScale]
    base_dist: LocationScale
    has_rsample = True
    transforms = [AbsTransform()]
    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.base_dist = self._whole(0, scale, False)
        Distribution.__init__(self, self.scale.shape, validate_args=validate_args)

    @property
    def scale(self) -> Tensor:
        """That of the whole distribution."""
        return self.base_dist.scale

    @property
    def mode(self) -> Tensor:
        return numbagrad.zeros_like(self.scale)

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.base_dist.log_prob(self._checked(value)) + math.log(2)).masked_fill(value < 0, -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((value + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Half):
    """The absolute value of `Normal(0, scale)`, which has twice its density from 0 up."""

    _whole = Normal
    base_dist: Normal

    @property
    def mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * (1 - 2 / math.pi)


class HalfCauchy(_Half):
    """The absolute value of `Cauchy(0, scale)`, which has twice its density from 0 up."""

    _whole = Cauchy

    @property
    def mean(self) -> Tensor:
        return numbagrad.full_like(self.scale, math.inf)

    @property
    def variance(self) -> Tensor:
        return self.mean
