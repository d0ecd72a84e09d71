"""The beta distribution."""

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.dirichlet import Dirichlet
from numbagrad.distributions.distribution import Distribution, Sizes
from numbagrad.distributions.utils import broadcast_all


class Beta(Distribution):
    """On [0, 1], with density proportional to `x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)`."""

    has_rsample = True
    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval

    def __init__(
        self, concentration1: Tensor | float, concentration0: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = both = broadcast_all(concentration1, concentration0)
        self._dirichlet = Dirichlet(numbagrad.stack(both, -1), False)
        super().__init__(both[0].shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(numbagrad.stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()
