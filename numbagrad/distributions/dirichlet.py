"""The Dirichlet distribution."""

from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.distribution import Distribution, Sizes
from numbagrad.ops.nn.embedding import one_hot
from numbagrad.ops.random.distributions import sample_dirichlet


def log_beta(concentration: Tensor) -> Tensor:
    """The multivariate beta function's logarithm, along the last axis."""
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


class Dirichlet(Distribution):
    """Vectors of probabilities that sum to 1, with density proportional to `prod(x ** (concentration - 1))`.

    `concentration` has the shape `batch_shape + (k,)`, and an event is a vector of k.
    """

    has_rsample = True
    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ValueError("concentration needs a last axis for the categories, but is 0-d")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp_min(0)
        inner = excess / excess.sum(-1, keepdim=True)
        corner = one_hot(inner.argmax(-1), inner.shape[-1]).to(inner.dtype)
        return corner.where((self.concentration < 1).all(-1, keepdim=True), inner)

    @property
    def variance(self) -> Tensor:
        mean = self.mean
        return mean * (1 - mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return sample_dirichlet(self.concentration.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(self._checked(value)).sum(-1) - log_beta(self.concentration)

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, keepdim=True).digamma()

    def entropy(self) -> Tensor:
        return log_beta(self.concentration) - ((self.concentration - 1) * self._mean_log()).sum(-1)
