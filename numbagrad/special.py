"""Special functions, under the names of `torch.special`."""

from numbagrad.compat import module_paths
from numbagrad.core import overrides
from numbagrad.ops.elementwise.bessel import (
    bessel_j0,
    bessel_j1,
    bessel_y0,
    bessel_y1,
    i0,
    i0e,
    i1,
    i1e,
    modified_bessel_i0,
    modified_bessel_i1,
    modified_bessel_k0,
    modified_bessel_k1,
    scaled_modified_bessel_k0,
    scaled_modified_bessel_k1,
    spherical_bessel_j0,
)
from numbagrad.ops.elementwise.iterated import (
    chebyshev_polynomial_t,
    chebyshev_polynomial_u,
    hermite_polynomial_h,
    hermite_polynomial_he,
    igamma,
    igammac,
    laguerre_polynomial_l,
    legendre_polynomial_p,
    zeta,
)
from numbagrad.ops.elementwise.rounding import round
from numbagrad.ops.elementwise.transcendental import (
    digamma,
    entr,
    erf,
    erfc,
    erfcx,
    erfinv,
    exp2,
    expm1,
    lgamma,
    log1p,
    log_ndtr,
    logit,
    mvlgamma,
    ndtr,
    ndtri,
    polygamma,
    sigmoid,
    sinc,
    xlog1py,
    xlogy,
)
from numbagrad.ops.introspection import renamed
from numbagrad.ops.registry import FUNCTIONS

__effects__ = "guarded"

__all__ = [
    "bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1", "chebyshev_polynomial_t", "chebyshev_polynomial_u", "digamma",
    "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammainc", "gammaincc", "gammaln",
    "hermite_polynomial_h", "hermite_polynomial_he", "i0", "i0e", "i1", "i1e", "laguerre_polynomial_l",
    "legendre_polynomial_p", "log1p", "log_ndtr", "log_softmax", "logit", "logsumexp", "modified_bessel_i0",
    "modified_bessel_i1", "modified_bessel_k0", "modified_bessel_k1", "multigammaln", "ndtr", "ndtri", "polygamma",
    "psi", "round", "scaled_modified_bessel_k0", "scaled_modified_bessel_k1", "sinc", "softmax",
    "spherical_bessel_j0", "xlog1py", "xlogy", "zeta",
]  # fmt: skip

expit = renamed(sigmoid, "expit", "Alias of `sigmoid`.", __name__)
gammainc = renamed(igamma, "gammainc", "Alias of `igamma`.", __name__)
gammaincc = renamed(igammac, "gammaincc", "Alias of `igammac`.", __name__)
gammaln = renamed(lgamma, "gammaln", "Alias of `lgamma`.", __name__)
multigammaln = renamed(mvlgamma, "multigammaln", "Alias of `mvlgamma`.", __name__)
psi = renamed(digamma, "psi", "Alias of `digamma`.", __name__)
softmax, log_softmax, logsumexp = FUNCTIONS["softmax"], FUNCTIONS["log_softmax"], FUNCTIONS["logsumexp"]

overrides.publish(globals(), __all__)
module_paths.publish(__name__)
