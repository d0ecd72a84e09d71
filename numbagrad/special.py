"""Special functions, under the names of `torch.special`."""

from numbagrad.ops.elementary import (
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
from numbagrad.ops.elementary import lgamma as gammaln
from numbagrad.ops.elementary import mvlgamma as multigammaln
from numbagrad.ops.elementary import sigmoid as expit
from numbagrad.ops.registry import FUNCTIONS
from numbagrad.ops.rounding import round

__effects__ = "guarded"

__all__ = [
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammaln", "log1p", "log_ndtr",
    "log_softmax", "logit", "logsumexp", "multigammaln", "ndtr", "ndtri", "polygamma", "psi", "round", "sinc",
    "softmax", "xlog1py", "xlogy",
]  # fmt: skip

psi = digamma
softmax, log_softmax, logsumexp = FUNCTIONS["softmax"], FUNCTIONS["log_softmax"], FUNCTIONS["logsumexp"]
