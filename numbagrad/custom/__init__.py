"""Users' own ops: `elementwise` for a scalar formula, and `primitive` for Numba functions of arrays."""

from numbagrad.autograd.checking import checked
from numbagrad.custom.formulas import elementwise
from numbagrad.custom.primitives import primitive

__effects__ = "observed"

__all__ = ["checked", "elementwise", "primitive"]
