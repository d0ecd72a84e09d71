"""The gamma distribution."""

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.distribution import Distribution, Sizes
from numbagrad.distributions.utils import broadcast_all
from numbagrad.ops.random.distributions import standard_gamma


class Gamma(Distribution):
    """On the positive numbers, with density proportional to `x ** (concentration - 1) * exp(-rate * x)`.

    Its mean is `concentration / rate`.
    """

    has_rsample = True
    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative

    def __init__(self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp_min(0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        draws = standard_gamma(self.concentration.expand(self._extended_shape(sample_shape))) / self.rate
        return draws.clamp_min(numbagrad.finfo(draws.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        shape, value = self.concentration, self._checked(numbagrad.as_tensor(value, dtype=self.rate.dtype))
        return shape.xlogy(self.rate) + (shape - 1).xlogy(value) - self.rate * value - shape.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return self.concentration.igamma(self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape - self.rate.log() + shape.lgamma() + (1 - shape) * shape.digamma()
