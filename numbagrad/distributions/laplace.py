"""The Laplace distribution."""

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.distributions.distribution import Sizes
from numbagrad.distributions.families import LocationScale


class Laplace(LocationScale):
    """A two-sided exponential, with density `exp(-abs(x - loc) / scale) / (2 * scale)`."""

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        signed = self.loc.new_empty(self._extended_shape(sample_shape))
        return self._at(signed.uniform_(numbagrad.finfo(signed.dtype).eps - 1, 1))

    def _at(self, signed: Tensor) -> Tensor:
        """The quantile, with probabilities stretched over (-1, 1)."""
        return self.loc - self.scale * signed.sign() * (-signed.abs()).log1p()

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardised(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standardised(value)
        return 0.5 - 0.5 * z.sign() * (-z.abs()).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self._at(2 * value - 1)

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()
