"""Distributions that are a function of an exponential or a gamma variable."""

import math

import numpy as np

from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.exponential import Exponential
from numbagrad.distributions.gamma import Gamma
from numbagrad.distributions.transformed_distribution import TransformedDistribution
from numbagrad.distributions.transforms import AffineTransform, ExpTransform, PowerTransform
from numbagrad.distributions.utils import broadcast_all


class Weibull(TransformedDistribution):
    """`scale * Exponential(1) ** (1 / concentration)`, so that `P(X > x) = exp(-(x / scale) ** concentration)`."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive

    def __init__(self, scale: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        base = Exponential(self.scale.new_ones(self.scale.shape), False)
        super().__init__(base, [PowerTransform(1 / self.concentration), AffineTransform(0, self.scale)], validate_args)

    def _moment(self, order: int) -> Tensor:
        return self.scale**order * (1 + order / self.concentration).lgamma().exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - 1 / self.concentration) ** (1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self.mean.square()

    def entropy(self) -> Tensor:
        return (1 - 1 / self.concentration) * np.euler_gamma + (self.scale / self.concentration).log() + 1


class Pareto(TransformedDistribution):
    """A power law from `scale` up: `P(X > x) = (scale / x) ** alpha`."""

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}

    def __init__(self, scale: Tensor | float, alpha: Tensor | float, validate_args: bool | None = None) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        super().__init__(
            Exponential(self.alpha, False), [ExpTransform(), AffineTransform(0, self.scale)], validate_args
        )

    @property
    def support(self) -> constraints.Constraint:
        """The numbers from `scale` up."""
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        return self.scale * self.alpha / (self.alpha - 1).clamp_min(0)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.mean.square() / self.alpha / (self.alpha - 2).clamp_min(0)

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha


class InverseGamma(TransformedDistribution):
    """`1 / Gamma(concentration, rate)`, with density proportional to `x ** (-concentration - 1) * exp(-rate / x)`."""

    arg_constraints = Gamma.arg_constraints

    def __init__(self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None) -> None:
        base = Gamma(concentration, rate, False)
        self.concentration, self.rate = base.concentration, base.rate
        super().__init__(base, PowerTransform(self.rate.new_full((), -1)), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.rate / (self.concentration - 1)).masked_fill(self.concentration <= 1, math.inf)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        return (self.mean.square() / (self.concentration - 2)).masked_fill(self.concentration <= 2, math.inf)

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape + self.rate.log() + shape.lgamma() - (1 + shape) * shape.digamma()
