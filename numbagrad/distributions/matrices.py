"""Distributions over covariance and correlation matrices."""

import math

import numbagrad
from numbagrad import linalg
from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.beta import Beta
from numbagrad.distributions.chi2 import Chi2
from numbagrad.distributions.distribution import Distribution, Sizes
from numbagrad.distributions.multivariate_normal import Scaled, half_log_det
from numbagrad.distributions.utils import broadcast_all, vec_to_tril_matrix


class Wishart(Scaled):
    """The sum of `df` outer products of vectors from a `MultivariateNormal` about 0, with one of its three matrices."""

    has_rsample = True
    support = constraints.positive_definite

    def __init__(
        self,
        df: Tensor | float,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = self._given(covariance_matrix, precision_matrix, scale_tril)
        df = df if isinstance(df, Tensor) else matrix.new_full((), df)
        batch = numbagrad.broadcast_shapes(df.shape, matrix.shape[:-2])
        self.df, self._size = df.expand(batch), matrix.shape[-1]
        self._set_up(name, matrix, batch, matrix.shape[-2:], validate_args)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        """`df` must exceed the size less 1."""
        return {**Scaled.arg_constraints, "df": constraints.greater_than(self._size - 1)}

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        spare = self.df - self._size - 1
        return spare.masked_fill(spare <= 0, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        variances = self.covariance_matrix.diagonal(0, -2, -1)
        return self.df[..., None, None] * (
            self.covariance_matrix.square() + variances[..., None] * variances[..., None, :]
        )

    def _freedoms(self) -> Tensor:
        return self.df[..., None] - numbagrad.arange(self._size, dtype=self.df.dtype)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        """By Bartlett's decomposition."""
        diagonal = Chi2(self._freedoms(), False).rsample(sample_shape).sqrt()
        below = numbagrad.randn((*diagonal.shape[:-1], math.comb(self._size, 2)), dtype=diagonal.dtype)
        least = numbagrad.finfo(diagonal.dtype).eps
        factor = self._unbroadcasted_scale_tril @ (
            diagonal.clamp_min(least).diag_embed() + vec_to_tril_matrix(below, -1)
        )
        return factor @ factor.mT

    def _log_normaliser(self) -> Tensor:
        volume = half_log_det(self._unbroadcasted_scale_tril) + self._size * math.log(2) / 2
        return self.df * volume + (self.df / 2).mvlgamma(self._size)

    def log_prob(self, value: Tensor) -> Tensor:
        trace = self._checked(value).cholesky_solve(self._unbroadcasted_scale_tril).diagonal(0, -2, -1).sum(-1)
        return ((self.df - self._size - 1) * linalg.slogdet(value)[1] - trace) / 2 - self._log_normaliser()

    def entropy(self) -> Tensor:
        mean_log_det = (self._freedoms() / 2).digamma().sum(-1) + self._size * math.log(2)
        mean_log_det = mean_log_det + 2 * half_log_det(self._unbroadcasted_scale_tril)
        return self._log_normaliser() + (self.df * self._size - (self.df - self._size - 1) * mean_log_det) / 2


class LKJCholesky(Distribution):
    """Cholesky factors of correlation matrices M, whose density is proportional to `det(M) ** (concentration - 1)`."""

    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky

    def __init__(self, dim: int, concentration: Tensor | float = 1.0, validate_args: bool | None = None) -> None:
        if dim < 2:
            raise ValueError(f"a correlation matrix needs a dim of at least 2, not {dim}")
        self.dim, (self.concentration,) = dim, broadcast_all(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def _shapes(self) -> tuple[Tensor, Tensor]:
        """Of the beta that PyTorch draws each row's squared length off the diagonal from. The first row has none."""
        count = (numbagrad.arange(self.dim, dtype=self.concentration.dtype) - 1).clamp_min(0)
        return count + 0.5, self.concentration[..., None] + (self.dim - 2 - count) / 2

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        """By the onion method (Lewandowski, Kurowicka and Joe, 2009)."""
        lengths = Beta(*self._shapes(), False).sample(sample_shape).sqrt()
        noise, tiny = (
            numbagrad.randn(self._extended_shape(sample_shape), dtype=lengths.dtype),
            numbagrad.finfo(lengths.dtype).tiny,
        )
        below = lengths[..., None] * numbagrad.nn.functional.normalize(noise.tril(-1), dim=-1, eps=tiny)
        return below + (1 - below.square().sum(-1)).clamp_min(tiny).sqrt().diag_embed()

    def log_prob(self, value: Tensor) -> Tensor:
        b = self._shapes()[1][..., 1:]
        a = numbagrad.arange(1, self.dim, dtype=b.dtype) / 2
        terms = (2 * b - 2) * self._checked(value).diagonal(0, -2, -1)[..., 1:].log()
        return (terms + (a + b).lgamma() - b.lgamma() - a * math.log(math.pi)).sum(-1)
