"""A base for users' distributions in an exponential family."""

from typing import Any

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.distributions.distribution import Distribution


class ExponentialFamily(Distribution):
    """With `log_prob(x) = sum(natural * statistics(x)) - log_normalizer(natural) + carrier(x)`.

    A subclass gives `_natural_params`, `_log_normalizer` and `_mean_carrier_measure`. Its entropy and its divergence
    from another of its class then come from the normaliser's gradient, which is the mean of the statistics.
    """

    _natural_params: Any
    _mean_carrier_measure: Any

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not implement _log_normalizer")

    def _mean_exponent(self, other: "ExponentialFamily") -> Tensor:
        """The mean under this distribution of the other's `log_prob`, without the carrier."""
        with numbagrad.enable_grad():
            natural = [x if x.requires_grad else x.detach().requires_grad_() for x in self._natural_params]
            natural = [x.view_as(x) for x in natural]  # one may have been computed from another
            means = numbagrad.autograd.grad(self._log_normalizer(*natural).sum(), natural, create_graph=True)
        terms = [x * mean for x, mean in zip(other._natural_params, means, strict=True)]
        batch = numbagrad.broadcast_shapes(self.batch_shape, other.batch_shape)
        return sum(term.reshape(*batch, -1).sum(-1) for term in terms) - other._log_normalizer(*other._natural_params)

    def entropy(self) -> Tensor:
        return -self._mean_exponent(self) - self._mean_carrier_measure
