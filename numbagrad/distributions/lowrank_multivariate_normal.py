"""The multivariate normal distribution whose covariance is a diagonal plus a matrix of low rank."""

import math

import numbagrad
from numbagrad import linalg
from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.distribution import Sizes
from numbagrad.distributions.families import Centred
from numbagrad.distributions.multivariate_normal import half_log_det, mahalanobis


class LowRankMultivariateNormal(Centred):
    """A `MultivariateNormal` with covariance `cov_factor @ cov_factor.mT + diag(cov_diag)`.

    `loc` and `cov_diag` are (*, n), and `cov_factor` is (*, n, rank). An event is a vector of n, and the leading axes
    broadcast to `batch_shape`. Sampling, `log_prob` and `entropy` never form an n by n matrix.
    """

    has_rsample = True
    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    support = constraints.real_vector

    def __init__(self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None) -> None:
        if not loc.ndim or not loc.shape[-1:] == cov_factor.shape[-2:-1] == cov_diag.shape[-1:]:
            shapes = [list(x.shape) for x in (loc, cov_factor, cov_diag)]
            raise ValueError(f"expected shapes (*, n), (*, n, rank) and (*, n), but got {shapes}")
        batch = numbagrad.broadcast_shapes(loc.shape[:-1], cov_factor.shape[:-2], cov_diag.shape[:-1])
        self.loc, self.cov_diag = loc.expand(*batch, -1), cov_diag.expand(*batch, -1)
        self.cov_factor = cov_factor.expand(*batch, -1, -1)
        super().__init__(batch, loc.shape[-1:], validate_args)
        identity = numbagrad.eye(cov_factor.shape[-1], dtype=loc.dtype)
        self._capacitance_tril = linalg.cholesky(identity + cov_factor.mT @ (cov_factor / cov_diag.unsqueeze(-1)))

    @property
    def variance(self) -> Tensor:
        return self.cov_factor.square().sum(-1) + self.cov_diag

    @property
    def covariance_matrix(self) -> Tensor:
        """The full covariance, of shape (*, n, n)."""
        return self.cov_factor @ self.cov_factor.mT + self.cov_diag.diag_embed()

    @property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of `covariance_matrix`."""
        return linalg.cholesky(self.covariance_matrix)

    @property
    def precision_matrix(self) -> Tensor:
        """The inverse of `covariance_matrix`."""
        return self.scale_tril.cholesky_inverse()

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        shared = numbagrad.randn((*shape[:-1], self.cov_factor.shape[-1], 1), dtype=self.loc.dtype)
        own = numbagrad.randn(shape, dtype=self.loc.dtype)
        return self.loc + (self.cov_factor @ shared).squeeze(-1) + self.cov_diag.sqrt() * own

    def _log_normaliser(self) -> Tensor:
        return half_log_det(self._capacitance_tril) + (math.tau * self.cov_diag).log().sum(-1) / 2

    def log_prob(self, value: Tensor) -> Tensor:
        gap = self._checked(value) - self.loc
        scaled = gap / self.cov_diag
        explained = mahalanobis(self._capacitance_tril, (scaled.unsqueeze(-2) @ self.cov_factor).squeeze(-2))
        return (explained - (gap * scaled).sum(-1)) / 2 - self._log_normaliser()

    def entropy(self) -> Tensor:
        return self._log_normaliser() + self.loc.shape[-1] / 2
