"""Special functions, under the names of `torch.special`."""

from numbagrad.compat import module_paths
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
    log1p,
    log_ndtr,
    logit,
    ndtr,
    ndtri,
    polygamma,
    sinc,
    xlog1py,
    xlogy,
)
from numbagrad.ops.elementwise.transcendental import lgamma as gammaln
from numbagrad.ops.elementwise.transcendental import mvlgamma as multigammaln
from numbagrad.ops.elementwise.transcendental import sigmoid as expit
from numbagrad.ops.registry import FUNCTIONS

__effects__ = "guarded"

__all__ = [
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammaln", "log1p", "log_ndtr",
    "log_softmax", "logit", "logsumexp", "multigammaln", "ndtr", "ndtri", "polygamma", "psi", "round", "sinc",
    "softmax", "xlog1py", "xlogy",
]  # fmt: skip

psi = digamma
softmax, log_softmax, logsumexp = FUNCTIONS["softmax"], FUNCTIONS["log_softmax"], FUNCTIONS["logsumexp"]

module_paths.publish(__name__)
