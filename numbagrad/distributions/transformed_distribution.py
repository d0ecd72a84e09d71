"""Distributions of a function of a random variable."""

from typing import Any

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.distributions.composition import ComposeTransform, Transform, widened
from numbagrad.distributions.constraints import Constraint
from numbagrad.distributions.distribution import Distribution, Sizes
from numbagrad.distributions.independent import Independent
from numbagrad.distributions.utils import sum_rightmost


class TransformedDistribution(Distribution):
    """Samples of a base distribution, passed through invertible transforms in turn.

    For `y = f(x)`, `log_prob(y)` is the base's `log_prob(x)` less `f.log_abs_det_jacobian(x, y)`. Axes that a transform
    treats as one event become event axes.

    >>> from numbagrad.distributions import AffineTransform, TransformedDistribution, Uniform
    >>> wide = TransformedDistribution(Uniform(0.0, 1.0), AffineTransform(loc=1.0, scale=4.0))
    >>> wide.log_prob(numbagrad.tensor(2.0)).exp()
    tensor(0.2500)
    """

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms: list[Any] = list(transforms) if isinstance(transforms, list) else [transforms]
        if not all(isinstance(part, Transform) for part in self.transforms):
            raise ValueError(f"`transforms` takes one Transform or several in a list, not {transforms}")
        base, whole = base_distribution, ComposeTransform(self.transforms)
        given, needed = base._extended_shape(), whole.domain.event_dim
        if len(given) < needed:
            raise ValueError(f"the transforms act on {needed} axes, but the base's draws have shape {list(given)}")
        shape = whole.forward_shape(given)
        if (wanted := whole.inverse_shape(shape)) != given:
            base = base.expand(wanted[: len(wanted) - len(base.event_shape)])
        if needed > len(base.event_shape):
            base = Independent(base, needed - len(base.event_shape))
        self.base_dist, self.has_rsample = base, base.has_rsample
        batch = len(shape) - (len(base.event_shape) + whole.codomain.event_dim - needed)
        super().__init__(shape[:batch], shape[batch:], validate_args)

    @property
    def support(self) -> Constraint:
        """The last transform's codomain, or with no transforms the base's support."""
        if not self.transforms:
            return self.base_dist.support
        return widened(self.transforms[-1].codomain, len(self._event_shape))

    def _forward(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        with numbagrad.no_grad():
            return self._forward(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self._forward(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, event_dim, stretch = self._checked(value), len(self._event_shape), []
        for transform in reversed(self.transforms):
            x, extra = transform.inv(y), event_dim - transform.codomain.event_dim
            stretch.append(sum_rightmost(transform.log_abs_det_jacobian(x, y), extra))
            y, event_dim = x, transform.domain.event_dim + extra
        return self.base_dist.log_prob(y) - sum(stretch)

    def _oriented(self, probability: Tensor) -> Tensor:
        """A decreasing transform swaps the tails."""
        sign = ComposeTransform(self.transforms).sign
        return probability if type(sign) is int and sign == 1 else (probability - 0.5) * sign + 0.5

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._forward(self.base_dist.icdf(self._oriented(value)))
