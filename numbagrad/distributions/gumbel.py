"""The Gumbel distribution."""

import math

import numpy as np

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.distributions.distribution import Sizes
from numbagrad.distributions.families import LocationScale
from numbagrad.ir.expr import Expr
from numbagrad.ir.math.elementary import exp
from numbagrad.ops.elementwise.pointwise import pointwise


@pointwise(to_float=True, difference=True, copied=(2,))
def _gumbel_cdf(x: Expr, loc: Expr, scale: Expr) -> Expr:
    # Without `* 1`, the derivative of exp would read the result, which the caller could then not change in place.
    return exp(-exp((loc - x) / scale)) * 1


class Gumbel(LocationScale):
    """The limit of the maximum of many draws: `P(X <= x) = exp(-exp(-(x - loc) / scale))`. Its mode is `loc`."""

    @property
    def mean(self) -> Tensor:
        return self.loc + np.euler_gamma * self.scale

    @property
    def variance(self) -> Tensor:
        return (math.pi * self.scale).square() / 6

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        limits = numbagrad.finfo(self.loc.dtype)
        return self.icdf(self.loc.new_empty(self._extended_shape(sample_shape)).uniform_(limits.tiny, 1 - limits.eps))

    def log_prob(self, value: Tensor) -> Tensor:
        z = self._standardised(value)
        return -z - (-z).exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return _gumbel_cdf.call(self._checked(value), self.loc, self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + np.euler_gamma)
