"""The multivariate normal distribution."""

import math
from typing import Any

import numbagrad
from numbagrad import linalg
from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.distribution import Distribution, Sizes
from numbagrad.distributions.families import Centred
from numbagrad.distributions.utils import lazy_property


def half_log_det(tril: Tensor) -> Tensor:
    """Half the log-determinant of `tril @ tril.mT`."""
    return tril.diagonal(0, -2, -1).log().sum(-1)


def mahalanobis(tril: Tensor, x: Tensor) -> Tensor:
    """The squared Mahalanobis length of each vector: `x @ inverse(tril @ tril.mT) @ x`."""
    if tril.ndim == 2:  # one solve serves the whole batch
        whitened = linalg.solve_triangular(tril, x.reshape(-1, x.shape[-1]).t(), upper=False)
        return whitened.square().sum(0).view(x.shape[:-1])
    return linalg.solve_triangular(tril, x.unsqueeze(-1), upper=False).square().sum((-2, -1))


_batch_mahalanobis = mahalanobis  # the name that libraries import


def _inverse_of_triangle(tril: Tensor) -> Tensor:
    return linalg.solve_triangular(tril, numbagrad.eye(tril.shape[-1], dtype=tril.dtype), upper=False)


class Scaled(Distribution):
    """A base for those that are given a covariance, its inverse or its Cholesky factor, and work out the other two."""

    arg_constraints: Any = {
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }

    @staticmethod
    def _given(*forms: Tensor | None) -> tuple[str, Tensor]:
        given = [(name, x) for name, x in zip(Scaled.arg_constraints, forms, strict=True) if x is not None]
        if len(given) != 1:
            raise ValueError(f"give exactly one of {', '.join(Scaled.arg_constraints)}, not {len(given)}")
        name, matrix = given[0]
        if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
            raise ValueError(f"{name} must hold square matrices, but has the shape {list(matrix.shape)}")
        return name, matrix

    def _set_up(self, name: str, matrix: Tensor, batch: Sizes, event: Sizes, validate_args: bool | None) -> None:
        setattr(self, name, matrix.expand(*batch, -1, -1))
        super().__init__(batch, event, validate_args)
        if name == "precision_matrix":
            # With rows and columns reversed, the factor of the precision is the inverse transpose of ours.
            matrix = _inverse_of_triangle(linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT)
        self._unbroadcasted_scale_tril = linalg.cholesky(matrix) if name == "covariance_matrix" else matrix

    def _batched(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self._batch_shape, -1, -1)

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of `covariance_matrix`."""
        return self._batched(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance, of shape `batch_shape + (n, n)`."""
        return self._batched(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of `covariance_matrix`."""
        inverse = _inverse_of_triangle(self._unbroadcasted_scale_tril)
        return self._batched(inverse.mT @ inverse)


class MultivariateNormal(Centred, Scaled):
    """A Gaussian over vectors, with density proportional to `exp(-(x - loc) @ precision_matrix @ (x - loc) / 2)`.

    `loc` is (*, n). Give exactly one matrix of (*, n, n): the covariance, its inverse, or its lower Cholesky factor
    `scale_tril`, which saves a factorisation. An event is a vector of n, and `*` broadcasts to `batch_shape`.
    """

    has_rsample = True
    arg_constraints = {"loc": constraints.real_vector, **Scaled.arg_constraints}
    support = constraints.real_vector

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = self._given(covariance_matrix, precision_matrix, scale_tril)
        if loc.ndim < 1:
            raise ValueError("loc must hold vectors, but has no axes")
        batch = numbagrad.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch, -1)
        self._set_up(name, matrix, batch, loc.shape[-1:], validate_args)

    @property
    def variance(self) -> Tensor:
        return self._unbroadcasted_scale_tril.square().sum(-1).expand(self._batch_shape + self._event_shape)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        noise = numbagrad.randn(self._extended_shape(sample_shape), dtype=self.loc.dtype)
        return self.loc + (noise.unsqueeze(-2) @ self._unbroadcasted_scale_tril.mT).squeeze(-2)

    def _log_normaliser(self) -> Tensor:
        return half_log_det(self._unbroadcasted_scale_tril) + self.loc.shape[-1] * math.log(math.tau) / 2

    def log_prob(self, value: Tensor) -> Tensor:
        distance = mahalanobis(self._unbroadcasted_scale_tril, self._checked(value) - self.loc)
        return -0.5 * distance - self._log_normaliser()

    def entropy(self) -> Tensor:
        return (self._log_normaliser() + self.loc.shape[-1] / 2).expand(self._batch_shape)
