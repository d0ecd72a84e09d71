"""Users' own ops: `elementwise` for a scalar formula, and `primitive` for Numba functions of arrays."""

from numbagrad.autograd.checking import checked
from numbagrad.custom.formulas import elementwise
from numbagrad.custom.on_arrays import value_and_grad
from numbagrad.custom.primitives import primitive

__effects__ = "observed"

__all__ = ["checked", "elementwise", "primitive", "value_and_grad"]
