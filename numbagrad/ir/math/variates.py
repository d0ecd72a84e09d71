"""Formulas that turn random words into numbers. An int32 is one word, and an int64 two in the order drawn."""

from numbagrad.ir.expr import Expr, cast, sqrt
from numbagrad.ir.math.elementary import log


def joined(pair: Expr) -> Expr:
    """Two words as one number: the first is the high half."""
    return (pair << 32) | ((pair >> 32) & 0xFFFFFFFF)


def unit(bits: Expr) -> Expr:
    """Uniform on [0, 1): a float32 from one word, or a float64 from two."""
    if bits.dtype == "int32":
        return cast(bits & (2**24 - 1), "float32") * 2.0**-24
    return cast(joined(bits) & (2**53 - 1), "float64") * 2.0**-53


def exponential(u: Expr) -> Expr:
    return 0 - log(1 - u)  # the difference is exact


def radius(bits: Expr) -> Expr:
    """The length of a pair of standard normals."""
    return sqrt(2 * exponential(unit(bits)))
