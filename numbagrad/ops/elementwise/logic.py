"""Comparisons, tests of values, logic and bits."""

import math

from numbagrad.core import dtypes
from numbagrad.core.plans.plan import Operand, Plan
from numbagrad.core.plans.primitive import primitive
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ir import expr
from numbagrad.ir.expr import Expr, cast, constant
from numbagrad.ops.elementwise.pointwise import elementwise
from numbagrad.ops.elementwise.promotion import parametric
from numbagrad.ops.registry import op


@elementwise(operator="eq", numbers=(1,))
def eq(input: Expr, other: Expr) -> Expr:
    """A bool tensor of where `input == other`, after broadcasting and promotion. NaN equals nothing, not even NaN.

    >>> numbagrad.tensor([1.0, 2.0]).eq(2)
    tensor([False,  True])
    """
    return input.eq(other)


@elementwise("not_equal", operator="ne", numbers=(1,))
def ne(input: Expr, other: Expr) -> Expr:
    """A bool tensor of where `input != other`. It is true where either is NaN."""
    return input.ne(other)


@elementwise("less", operator="lt", numbers=(1,))
def lt(input: Expr, other: Expr) -> Expr:
    """A bool tensor of where `input < other`. It is false where either is NaN."""
    return input < other


@elementwise("less_equal", operator="le", numbers=(1,))
def le(input: Expr, other: Expr) -> Expr:
    """A bool tensor of where `input <= other`. It is false where either is NaN."""
    return input <= other


@elementwise("greater", operator="gt", numbers=(1,))
def gt(input: Expr, other: Expr) -> Expr:
    """A bool tensor of where `input > other`. It is false where either is NaN."""
    return input > other


@elementwise("greater_equal", operator="ge", numbers=(1,))
def ge(input: Expr, other: Expr) -> Expr:
    """A bool tensor of where `input >= other`. It is false where either is NaN."""
    return input >= other


@elementwise(inplace=False)
def isnan(input: Expr) -> Expr:
    """A bool tensor of where the elements are NaN."""
    return expr.isnan(input)


@elementwise(inplace=False)
def isinf(input: Expr) -> Expr:
    """A bool tensor of where the elements are infinite, with either sign."""
    if input.is_complex:
        return abs(expr.real(input)).eq(math.inf) | abs(expr.imag(input)).eq(math.inf)
    return abs(input).eq(math.inf) if input.is_float else constant(False, "bool")


@elementwise(inplace=False, accepts="bif")
def isposinf(input: Expr) -> Expr:
    """A bool tensor of where the elements are +inf."""
    return input.eq(math.inf) if input.is_float else constant(False, "bool")


@elementwise(inplace=False, accepts="bif")
def isneginf(input: Expr) -> Expr:
    """A bool tensor of where the elements are -inf."""
    return input.eq(-math.inf) if input.is_float else constant(False, "bool")


@elementwise(inplace=False)
def isfinite(input: Expr) -> Expr:
    """A bool tensor of where the elements are neither infinite nor NaN."""
    if input.is_complex:
        return (abs(expr.real(input)) < math.inf) & (abs(expr.imag(input)) < math.inf)
    return abs(input) < math.inf if input.is_float else constant(True, "bool")


def _check_same_dtype(dtype: dtypes.dtype, a: Ref, b: Ref, *tolerances: Operand) -> None:
    if a.dtype is not b.dtype:
        raise RuntimeError(f"isclose compares tensors of one dtype, but got {a.dtype} and {b.dtype}")


@parametric(2, check=_check_same_dtype, to_float=True, settings=1)
def _isclose(a: Expr, b: Expr, rtol: Expr, atol: Expr, equal_nan: bool) -> Expr:
    error = abs(a - b)
    close = a.eq(b) | ((error < math.inf) & (error <= expr.real(atol) + abs(rtol * b)))
    return close | (expr.isnan(a) & expr.isnan(b)) if equal_nan else close


@op()
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """A bool tensor of where `|input - other| <= atol + rtol * |other|`. The two must have the same dtype.

    An infinity is close only to itself. NaN is close to nothing, or with `equal_nan` to NaN.

    >>> numbagrad.isclose(numbagrad.tensor([100.0, 1.0]), numbagrad.tensor([100.5, 1.5]), rtol=0.01)
    tensor([ True, False])
    """
    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        if tolerance < 0:
            raise RuntimeError(f"a tolerance cannot be negative, but {name} is {tolerance}")
    if not (rtol or atol or equal_nan) and input.dtype is other.dtype:
        return eq(input, other)  # exact for integers too large for a float
    return _isclose.call(input, other, rtol, atol, equal_nan)


@op()
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds for every element, as a Python bool."""
    return isclose(input, other, rtol, atol, equal_nan).all().item()


@primitive()
def _differences(plan: Plan, a: Ref, b: Ref) -> Ref:
    plan.name, working = "equal", dtypes.promote_types(a.dtype, b.dtype).arithmetic.name
    count = plan.empty((), dtypes.int64)
    return plan.loop(count, lambda a, b: cast(a, working).ne(cast(b, working)), a, b, reduction="sum")


@op()
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all the elements are equal, as a Python bool. The dtypes may differ."""
    return input.shape == other.shape and not _differences(input, other).item()


@elementwise()
def logical_and(input: Expr, other: Expr) -> Expr:
    """A bool tensor of where both operands are nonzero."""
    return cast(input, "bool") & cast(other, "bool")


@elementwise()
def logical_or(input: Expr, other: Expr) -> Expr:
    """A bool tensor of where at least one operand is nonzero."""
    return cast(input, "bool") | cast(other, "bool")


@elementwise()
def logical_xor(input: Expr, other: Expr) -> Expr:
    """A bool tensor of where exactly one operand is nonzero."""
    return cast(input, "bool") ^ cast(other, "bool")


@elementwise()
def logical_not(input: Expr) -> Expr:
    """A bool tensor of where the elements are zero."""
    return ~cast(input, "bool")


@elementwise(operator="and", numbers=(0, 1), bare=False, accepts="bi")
def bitwise_and(input: Expr, other: Expr) -> Expr:
    """`input & other`, for integers and bools."""
    return input & other


@elementwise(operator="or", numbers=(0, 1), bare=False, accepts="bi")
def bitwise_or(input: Expr, other: Expr) -> Expr:
    """`input | other`, for integers and bools."""
    return input | other


@elementwise(operator="xor", numbers=(0, 1), bare=False, accepts="bi")
def bitwise_xor(input: Expr, other: Expr) -> Expr:
    """`input ^ other`, for integers and bools."""
    return input ^ other


@elementwise(operator="invert", accepts="bi")
def bitwise_not(input: Expr) -> Expr:
    """`~input`: integers with every bit flipped, or bools negated."""
    return ~input


@elementwise(operator="lshift", numbers=(0, 1), bare=False, accepts="i")
def bitwise_left_shift(input: Expr, other: Expr) -> Expr:
    """`input << other`, for integers. Bits that leave the dtype are lost."""
    return input << other


@elementwise(operator="rshift", numbers=(0, 1), bare=False, accepts="i")
def bitwise_right_shift(input: Expr, other: Expr) -> Expr:
    """`input >> other`, for integers. A negative number stays negative.

    >>> numbagrad.tensor([5, -5]) >> 1
    tensor([ 2, -3])
    """
    return input >> other
