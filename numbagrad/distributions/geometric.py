"""The geometric distribution."""

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.bernoulli import Bernoulli
from numbagrad.distributions.distribution import Sizes
from numbagrad.distributions.families import Trials
from numbagrad.distributions.utils import broadcast_all


class Geometric(Trials):
    """How many failures come before the first success: `P(k) = (1 - probs) ** k * probs`, for k from 0.

    Give the chance of success as `probs`, or as `logits`, which is `log(probs / (1 - probs))`.
    """

    arg_constraints = {"probs": constraints.positive_probability, "logits": constraints.real}
    support = constraints.nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return numbagrad.reciprocal(self.probs) - 1

    @property
    def mode(self) -> Tensor:
        return numbagrad.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return numbagrad.div(self.mean, self.probs)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        probs: Tensor = self.probs.detach()
        draws = probs.new_empty(self._extended_shape(sample_shape)).uniform_(numbagrad.finfo(probs.dtype).tiny, 1)
        return (draws.log() / (-probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        value, probs = broadcast_all(self._checked(value), self.probs)
        return value * (-probs.masked_fill(value == 0, 0)).log1p() + probs.log()

    def entropy(self) -> Tensor:
        return numbagrad.div(Bernoulli(logits=self.logits, validate_args=False).entropy(), self.probs)
