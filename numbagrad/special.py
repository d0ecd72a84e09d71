"""Special functions, under the names of `torch.special`."""

from numbagrad.compat import module_paths
from numbagrad.core import overrides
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
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammaln", "log1p", "log_ndtr",
    "log_softmax", "logit", "logsumexp", "multigammaln", "ndtr", "ndtri", "polygamma", "psi", "round", "sinc",
    "softmax", "xlog1py", "xlogy",
]  # fmt: skip

expit = renamed(sigmoid, "expit", "Alias of `sigmoid`.", __name__)
gammaln = renamed(lgamma, "gammaln", "Alias of `lgamma`.", __name__)
multigammaln = renamed(mvlgamma, "multigammaln", "Alias of `mvlgamma`.", __name__)
psi = renamed(digamma, "psi", "Alias of `digamma`.", __name__)
softmax, log_softmax, logsumexp = FUNCTIONS["softmax"], FUNCTIONS["log_softmax"], FUNCTIONS["logsumexp"]

overrides.publish(globals(), __all__)
module_paths.publish(__name__)
