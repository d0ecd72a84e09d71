"""The Bernoulli distribution."""

import math

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.distribution import Sizes
from numbagrad.distributions.families import Trials
from numbagrad.distributions.utils import broadcast_all
from numbagrad.nn import functional


class Bernoulli(Trials):
    """1.0 with probability `probs`, and otherwise 0.0. Give either `probs` or `logits`, `log(probs / (1 - probs))`."""

    has_enumerate_support = True
    support = constraints.boolean

    @property
    def mean(self) -> Tensor:
        probs: Tensor = self.probs
        return probs

    @property
    def mode(self) -> Tensor:
        return (self.mean > 0.5).to(self.mean.dtype).masked_fill(self.mean == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.mean.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        logits, value = broadcast_all(self.logits, self._checked(value))
        return -functional.binary_cross_entropy_with_logits(logits, value, reduction="none")

    def entropy(self) -> Tensor:
        return functional.binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none")

    def _events(self) -> Tensor:
        return numbagrad.arange(2, dtype=self.mean.dtype)
