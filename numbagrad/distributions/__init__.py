"""Probability distributions, which draw what PyTorch's do for the same seed."""

from types import ModuleType

from numbagrad.compat import module_paths
from numbagrad.distributions import constraints, cross_kl, transforms, utils
from numbagrad.distributions.bernoulli import Bernoulli
from numbagrad.distributions.beta import Beta
from numbagrad.distributions.binomial import Binomial, NegativeBinomial
from numbagrad.distributions.bounded import ContinuousBernoulli, Kumaraswamy, LogisticNormal
from numbagrad.distributions.categorical import Categorical
from numbagrad.distributions.cauchy import Cauchy
from numbagrad.distributions.chi2 import Chi2
from numbagrad.distributions.constraint_registry import biject_to, transform_to
from numbagrad.distributions.derived import InverseGamma, Pareto, Weibull
from numbagrad.distributions.dirichlet import Dirichlet
from numbagrad.distributions.distribution import Distribution
from numbagrad.distributions.exp_family import ExponentialFamily
from numbagrad.distributions.exponential import Exponential
from numbagrad.distributions.gamma import Gamma
from numbagrad.distributions.geometric import Geometric
from numbagrad.distributions.gumbel import Gumbel
from numbagrad.distributions.halves import HalfCauchy, HalfNormal
from numbagrad.distributions.independent import Independent
from numbagrad.distributions.kl import kl_divergence, register_kl
from numbagrad.distributions.laplace import Laplace
from numbagrad.distributions.log_normal import LogNormal
from numbagrad.distributions.lowrank_multivariate_normal import LowRankMultivariateNormal
from numbagrad.distributions.matrices import LKJCholesky, Wishart
from numbagrad.distributions.mixture_same_family import MixtureSameFamily
from numbagrad.distributions.multinomial import Multinomial
from numbagrad.distributions.multivariate_normal import MultivariateNormal
from numbagrad.distributions.normal import Normal
from numbagrad.distributions.one_hot_categorical import OneHotCategorical, OneHotCategoricalStraightThrough
from numbagrad.distributions.poisson import Poisson
from numbagrad.distributions.relaxed import (
    ExpRelaxedCategorical,
    LogitRelaxedBernoulli,
    RelaxedBernoulli,
    RelaxedOneHotCategorical,
)
from numbagrad.distributions.studentT import StudentT
from numbagrad.distributions.tails import FisherSnedecor, GeneralizedPareto
from numbagrad.distributions.transformed_distribution import TransformedDistribution
from numbagrad.distributions.transforms import *  # noqa: F403
from numbagrad.distributions.uniform import Uniform
from numbagrad.distributions.von_mises import VonMises

__effects__ = "guarded"

module_paths.also_as(__name__, "half_cauchy half_normal inverse_gamma negative_binomial pareto weibull")
module_paths.also_as(__name__, "relaxed_bernoulli relaxed_categorical continuous_bernoulli kumaraswamy logistic_normal")
module_paths.also_as(__name__, "fishersnedecor generalized_pareto lkj_cholesky wishart")
__all__ = [name for name, value in globals().items() if name[0] != "_" and not isinstance(value, ModuleType)]
module_paths.publish(__name__)
