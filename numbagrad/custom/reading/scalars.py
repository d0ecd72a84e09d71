"""Operators and elementwise functions on numbers, with the types that Numba gives their results."""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np
from numba import types
from numba.core import errors

from numbagrad.core import dtypes
from numbagrad.custom import tracing, vocabulary
from numbagrad.custom.programs import build, rules
from numbagrad.custom.programs.build import Value, cast, where
from numbagrad.custom.programs.code import Unsupported
from numbagrad.custom.reading.values import TYPING, List, common, dtype_of
from numbagrad.ir.expr import Expr, variable

_OPERATORS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "power", "neg": "negative", "pos": "positive", "invert": "invert", "lt": "less",
    "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal", "ne": "not_equal",
    "and_": "bitwise_and", "or_": "bitwise_or", "xor": "bitwise_xor", "lshift": "left_shift", "rshift": "right_shift",
}  # fmt: skip
_NAMES: dict[object, str] = {getattr(operator, key): name for key, name in _OPERATORS.items()}
_NAMES |= {x: name for name, x in vars(math).items() if vocabulary.equivalent(name) and name != "remainder"}
_NAMES |= {math.gamma: "tgamma", abs: "absolute", pow: "power", math.pow: "power"}
_IN_LIBM = {"arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2"} | {
    name: name for name in rules.LIBM
}
_PLAIN = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv,
    "negative": operator.neg, "positive": lambda x: x, "invert": operator.invert, "less": operator.lt,
    "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge, "equal": Value.eq,
    "not_equal": Value.ne, "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor,
    "left_shift": functools.partial(build.apply, "shl"), "right_shift": functools.partial(build.apply, "shr"),
    "sqrt": functools.partial(build.apply, "sqrt"), "square": lambda x: x * x,
}  # fmt: skip
MULTIPLIED_OUT = 16  # the highest power that is


def name_of(function: object) -> str | None:
    """NumPy's name for an elementwise function that has a derivative."""
    if isinstance(function, np.ufunc):
        return function.__name__ if vocabulary.equivalent(function.__name__) else None
    return _NAMES.get(function) if isinstance(function, type(abs)) else None


@functools.cache
def result_dtype(function: object, *kinds: types.Type) -> str:
    try:
        signature = TYPING.resolve_function_type(TYPING.resolve_value_type(function), kinds, {})
    except (errors.NumbaError, ValueError):
        signature = None
    if signature is None:
        raise Unsupported(f"Numba has no {name_of(function) or function} of {', '.join(map(str, kinds))}")
    return dtype_of(getattr(signature.return_type, "dtype", signature.return_type))


@functools.cache
def _traced(name: str, dtype: str, count: int) -> Expr:
    function = vocabulary.equivalent(name)
    assert function
    return tracing.trace(function, [variable(i, dtype) for i in range(count)], dtypes.BY_NAME[dtype])


def compute(name: str, dtype: str, args: Sequence[Value]) -> Value:
    """An elementwise function, whose result has this dtype."""
    if name == "power" and (found := _simple_power(cast(args[0], dtype), args[1])):
        return found
    narrows = dtype == "bool" or name in ("floor", "ceil", "trunc")
    working = common(*[x.dtype for x in args]) if narrows else dtype
    args = [cast(x, working) for x in args]
    if name in _PLAIN:
        return cast(_PLAIN[name](*args), dtype)  # type: ignore[operator]
    if name in ("floor_divide", "remainder") and "int" in working:
        return _divided(*args)[name == "remainder"]
    if name in _IN_LIBM or (name == "power" and args[0].is_float):
        return build.formula(rules.libm(_IN_LIBM.get(name, "pow"), working, len(args)), args)
    wide = working if working in dtypes.BY_NAME and not working.startswith("uint") else "int64"
    return cast(rules.evaluate(_traced(name, wide, len(args)), [cast(x, wide) for x in args]), dtype)


def _divided(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's quotient and remainder of integers, where the machine's round towards zero."""
    quotient, remainder = a / b, a.rem(b)
    if (a.low >= 0 and b.low >= 0) or a.dtype.startswith("u"):
        return quotient, remainder
    overshot = remainder.ne(0) & ((remainder ^ b) < 0)
    remainder = where(overshot, remainder + b, remainder)
    remainder.low = 0 if b.low >= 0 else remainder.low
    return where(overshot, quotient - 1, quotient), remainder


def _simple_power(x: Value, exponent: Value) -> Value | None:
    count = exponent.constant
    if count == 0.5:
        return build.apply("sqrt", x)
    if count is None or not (-MULTIPLIED_OUT * x.is_float <= count <= MULTIPLIED_OUT) or count != int(count):
        return None
    result = build.constant(1, x.dtype)
    for bit in bin(abs(int(count)))[:1:-1]:
        result, x = result * x if bit == "1" else result, x * x
    return 1 / result if count < 0 else result


def truth(x: object) -> Value:
    if isinstance(x, Value):
        return cast(x, "bool")
    if isinstance(x, List):
        return x.count > 0
    if x is None or isinstance(x, tuple | str):
        return build.constant(bool(x), "bool")
    raise Unsupported("only a number can be a condition")


def number(x: object) -> Value:
    if not isinstance(x, Value):
        raise Unsupported(f"a number is needed here, and not a {type(x).__name__}")
    return x


def integer(x: object) -> Value:
    if number(x).is_float:
        raise Unsupported("an integer is needed here, and not a float")
    return cast(number(x), "int64")
