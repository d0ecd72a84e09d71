"""The log-normal distribution."""

from numbagrad.core.tensor import Tensor
from numbagrad.distributions.normal import Normal
from numbagrad.distributions.transformed_distribution import TransformedDistribution
from numbagrad.distributions.transforms import ExpTransform


class LogNormal(TransformedDistribution):
    """The exponential of `Normal(loc, scale)`. The parameters describe `log(x)`, not x itself."""

    arg_constraints = Normal.arg_constraints
    base_dist: Normal

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, False), ExpTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        """The mean of `log(x)`."""
        return self.base_dist.loc

    @property
    def scale(self) -> Tensor:
        """The standard deviation of `log(x)`."""
        return self.base_dist.scale

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.base_dist.variance / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.base_dist.variance).exp()

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance.expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc
