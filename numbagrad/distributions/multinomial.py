"""The multinomial distribution."""

import math

from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.binomial import Binomial
from numbagrad.distributions.categorical import OverCategories
from numbagrad.distributions.distribution import Sizes
from numbagrad.distributions.utils import broadcast_all


class Multinomial(OverCategories):
    """How often each of k categories comes up in `total_count` draws from a `Categorical`.

    `probs` or `logits` has the shape `batch_shape + (k,)`, and an event is a vector of k counts. For counts `x`,
    `P(x) = sum(x)! * prod(probs**x / x!)`, so `log_prob` also takes those that total less than `total_count`.
    """

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(f"total_count must be one int for the whole batch, not {total_count!r}")
        self.total_count, self.support = total_count, constraints.multinomial(total_count)
        super().__init__(probs, logits, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        draws = self._categorical.sample((self.total_count, *sample_shape)).movedim(0, -1)
        return self.probs.new_zeros(self._extended_shape(sample_shape)).scatter_(-1, draws, 1, reduce="add")

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(False)
        repeats = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * self._categorical.entropy() + repeats - math.lgamma(self.total_count + 1)

    def log_prob(self, value: Tensor) -> Tensor:
        logits, counts = broadcast_all(self.logits, self._checked(value))
        terms = counts * logits.masked_fill((counts == 0) & logits.isinf(), 0) - (counts + 1).lgamma()
        return terms.sum(-1) + (counts.sum(-1) + 1).lgamma()
