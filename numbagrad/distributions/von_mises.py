"""The von Mises distribution."""

import math

import numbagrad
from numbagrad import special
from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.distribution import Sizes
from numbagrad.distributions.families import Centred
from numbagrad.distributions.utils import broadcast_all


def _log_modified_bessel_fn(x: Tensor, order: int = 0) -> Tensor:
    return (special.i1e if order else special.i0e)(x).log() + x


class VonMises(Centred):
    """Over angles, with density proportional to `exp(concentration * cos(x - loc))`. Its variance is circular."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real

    def __init__(self, loc: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.concentration = broadcast_all(loc, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def variance(self) -> Tensor:
        return 1 - special.i1e(self.concentration) / special.i0e(self.concentration)

    def log_prob(self, value: Tensor) -> Tensor:
        closeness = (self._checked(value) - self.loc).cos() - 1
        return self.concentration * closeness - (math.tau * special.i0e(self.concentration)).log()

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        """By rejection from a wrapped Cauchy (Best and Fisher, 1979), in doubles."""
        shape, kappa = self._extended_shape(sample_shape), self.concentration.detach().double()
        tau = 1 + (1 + 4 * kappa.square()).sqrt()
        rho = (tau - (2 * tau).sqrt()) / (2 * kappa)
        r = (1 / kappa + kappa).where(kappa < 1e-5, (1 + rho.square()) / (2 * rho))
        angles, waiting = kappa.new_zeros(shape), numbagrad.ones(shape, dtype=numbagrad.bool)
        while waiting.any():
            turn, test, side = numbagrad.rand((3, *shape), dtype=numbagrad.float64)
            z = (math.pi * turn).cos()
            cosine = (1 + r * z) / (r + z)
            c = kappa * (r - cosine)
            rejected = (c * (2 - c) <= test) & ((c / test).log() + 1 < c)
            angles, waiting = angles.where(rejected, (side - 0.5).sign() * cosine.acos()), waiting & rejected
        return ((angles + math.pi + self.loc.detach()) % math.tau - math.pi).to(self.loc.dtype)
