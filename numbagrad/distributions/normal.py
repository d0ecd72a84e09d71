"""The normal distribution."""

import math

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.distributions.distribution import Sizes
from numbagrad.distributions.families import LocationScale
from numbagrad.ir.expr import Expr
from numbagrad.ir.math import elementary, special
from numbagrad.ops.elementwise.pointwise import pointwise

_LOG_SQRT_TAU = math.log(math.tau) / 2


@pointwise(to_float=True, difference=True, copied=(2,))
def _normal_log_prob(x: Expr, loc: Expr, scale: Expr) -> Expr:
    z = (x - loc) / scale
    return -0.5 * z * z - elementary.log(scale) - _LOG_SQRT_TAU


@pointwise(to_float=True, difference=True, copied=(2,))
def _normal_cdf(x: Expr, loc: Expr, scale: Expr) -> Expr:
    return special.ndtr((x - loc) / scale)


@pointwise(to_float=True)
def _normal_entropy(scale: Expr) -> Expr:
    return elementary.log(scale) + (0.5 + _LOG_SQRT_TAU)


class Normal(LocationScale):
    """The Gaussian with mean `loc` and standard deviation `scale`.

    The density is `exp(-z**2 / 2) / (scale * sqrt(2 * pi))`, where `z = (x - loc) / scale`.

    >>> numbagrad.distributions.Normal(0.0, 1.0).log_prob(numbagrad.tensor([0.0, 1.0]))
    tensor([-0.9189, -1.4189])
    """

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.loc.addcmul(numbagrad.randn((*sample_shape, *self._batch_shape), dtype=self.loc.dtype), self.scale)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        draws = super().sample(sample_shape)
        return draws if draws._layout.dtype is self.loc._layout.dtype else draws.to(self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return _normal_log_prob.call(self._checked(value), self.loc, self.scale)

    def cdf(self, value: Tensor) -> Tensor:
        return _normal_cdf.call(self._checked(value), self.loc, self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * math.sqrt(2) * (2 * value - 1).erfinv()

    def entropy(self) -> Tensor:
        return _normal_entropy.call(self.scale)
