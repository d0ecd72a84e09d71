"""Counts of successes, in a number of trials or before a number of failures."""

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.distribution import Sizes
from numbagrad.distributions.families import Trials, one_of
from numbagrad.distributions.gamma import Gamma
from numbagrad.distributions.utils import broadcast_all
from numbagrad.nn.functional import logsigmoid


class _Counted(Trials):
    def __init__(
        self,
        total_count: Tensor | float = 1,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        count, given = broadcast_all(total_count, one_of(probs, logits))
        self.total_count = count.to(given.dtype)
        super().__init__(None if probs is None else given, given if probs is None else None, validate_args)

    def _log_of_one_order(self, successes: Tensor, failures: Tensor) -> Tensor:
        """The log-probability of one particular sequence of so many successes and failures."""
        return successes * logsigmoid(self.logits) + failures * logsigmoid(-self.logits)


class Binomial(_Counted):
    """The successes in `n = total_count` trials: `P(k) = comb(n, k) * probs**k * (1 - probs) ** (n - k)`.

    Give the chance of success as `probs`, or as `logits`, which is `log(probs / (1 - probs))`.
    """

    has_enumerate_support = True
    arg_constraints = {"total_count": constraints.nonnegative_integer, **Trials.arg_constraints}

    @property
    def support(self) -> constraints.Constraint:
        """The whole numbers from 0 to `total_count`."""
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return (self.mean + self.probs).floor().clamp_max(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return numbagrad.binomial(self.total_count.expand(self._extended_shape(sample_shape)), self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - self._checked(value)
        orders = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return orders + self._log_of_one_order(value, failures)

    def entropy(self) -> Tensor:
        logs = self.log_prob(self.enumerate_support(False))
        return -(logs.exp() * logs).sum(0)

    def _events(self) -> Tensor:
        if self.total_count.min() != (count := self.total_count.max()):
            raise NotImplementedError("Binomial cannot enumerate its support when total_count varies")
        return numbagrad.arange(int(count) + 1, dtype=count.dtype)


class NegativeBinomial(_Counted):
    """The successes before `n = total_count` failures: `P(k) = comb(n + k - 1, k) * probs**k * (1 - probs) ** n`.

    `n` need not be whole. Give the chance of success as `probs`, or as `logits`, which is `log(probs / (1 - probs))`.
    """

    support = constraints.nonnegative_integer
    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp_min(0)

    @property
    def variance(self) -> Tensor:
        return self.mean / (-self.logits).sigmoid()

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return numbagrad.poisson(Gamma(self.total_count, (-self.logits).exp(), False).sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        trials = self.total_count + self._checked(value)
        orders = trials.lgamma() - (value + 1).lgamma() - self.total_count.lgamma()
        return orders.masked_fill(trials == 0, 0) + self._log_of_one_order(value, self.total_count)
