"""The functions of `math`, NumPy and `scipy.special` as the ops that compute the same."""

import builtins
import enum
import inspect
import math
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagrad import special
from numbagrad.compat.module_paths import defined_in
from numbagrad.core import dtypes
from numbagrad.custom.watch import ATOMS
from numbagrad.ops.elementwise.pointwise import Symbolic
from numbagrad.ops.registry import FUNCTIONS
from numbagrad.runtime.overridable import unwrapped

_SAME_NAME = """
    abs absolute acos acosh add arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin asinh atan atan2 atanh
    bitwise_and bitwise_or bitwise_xor ceil clip copysign cos cosh deg2rad divide exp floor floor_divide fmax fmin fmod
    greater greater_equal heaviside hypot isfinite isinf isnan ldexp less less_equal lgamma log10 log2 logaddexp
    logaddexp2 logical_and logical_not logical_or logical_xor maximum minimum multiply negative nextafter not_equal
    rad2deg reciprocal remainder sign signbit sin sinc sinh sqrt square subtract tan tanh trunc where nan_to_num
"""
_OTHER_NAME = {
    "degrees": "rad2deg", "equal": "eq", "fabs": "abs", "invert": "bitwise_not", "left_shift": "bitwise_left_shift",
    "pow": "pow", "power": "pow", "radians": "deg2rad", "right_shift": "bitwise_right_shift", "rint": "round",
}  # fmt: skip
_SPECIAL = (
    "digamma entr erf erfc erfcx erfinv exp2 expit expm1 gammaln log1p log_ndtr logit ndtr ndtri psi xlog1py xlogy"
)


def _log(x: Any, base: Any = None) -> Any:
    return x.log() if base is None else _MATH.log(x) / _MATH.log(base)


_EQUIVALENTS: dict[str, Callable[..., Any]] = {
    **{name: FUNCTIONS[name] for name in _SAME_NAME.split()},
    **{name: FUNCTIONS[other] for name, other in _OTHER_NAME.items()},
    **{name: getattr(special, name) for name in _SPECIAL.split()},
    "cbrt": lambda x: (abs(x) ** (1 / 3)).copysign(x),
    "log": _log,
    "positive": lambda x: x,
    "round": round,
}
equivalent = _EQUIVALENTS.get


def _for_symbols(original: Callable[..., object], replacement: Callable[..., object]) -> Callable[..., object]:
    def either(*args: object, **kwargs: object) -> object:
        return (replacement if any(isinstance(x, Symbolic) for x in args) else original)(*args, **kwargs)

    return either


# NumPy hands a symbol its calls. These functions would ask it for a number instead, so formulas get stand-ins.
_STAND_INS: dict[Any, Any] = {
    function: _for_symbols(function, _EQUIVALENTS[name])
    for name, function in vars(math).items()
    if name in _EQUIVALENTS and name != "remainder"  # math's rounds to nearest
}
_MATH = types.SimpleNamespace(**{name: _STAND_INS.get(x, x) if callable(x) else x for name, x in vars(math).items()})


def _converting(kind: type, convert: Callable[[Any], Any]) -> type:
    """A stand-in for a builtin type, which still serves `isinstance`."""

    class Converter(type):
        __call__ = staticmethod(_for_symbols(kind, convert))

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, kind)

    return Converter(kind.__name__, (), {})


def _import(name: str, *args: Any, **kwargs: Any) -> object:
    return translate(builtins.__import__(name, *args, **kwargs))


BUILTINS = vars(builtins) | {"__import__": _import}
_CONVERTERS: dict[Any, type] = {
    float: _converting(float, lambda x: x.as_float()),
    int: _converting(int, lambda x: x.to(dtypes.int64)),
}


def translate(value: object) -> object:
    """What a value becomes inside a formula."""
    if value is math or value is float or value is int:
        return _MATH if value is math else _CONVERTERS[value]
    return _STAND_INS.get(value, value) if isinstance(value, types.BuiltinFunctionType) else value


_PURE_BUILTINS = """abs all any bool dict divmod enumerate filter float frozenset int isinstance len list map max min
    pow range reversed round set slice sorted str sum tuple zip"""
_PURE = {id(x) for x in (math, *vars(math).values(), *[getattr(builtins, name) for name in _PURE_BUILTINS.split()])}
_PURE_FAMILIES = "activations arithmetic division logic rounding transcendental where_clamp"
_PURE_MODULES = {"numbagrad.special", "numbagrad.nn.functional.activation", "numbagrad.ops.reduce.extrema"} | {
    f"numbagrad.ops.elementwise.{name}" for name in _PURE_FAMILIES.split()
}


def is_stateless(value: object) -> bool:
    """Whether it is known to give a formula the same for ever."""
    if type(value) in ATOMS or id(value) in _PURE or isinstance(value, np.number | np.bool_ | dtypes.dtype | enum.Enum):
        return True
    if isinstance(value, type):
        return issubclass(value, Exception | np.generic)
    if isinstance(value := unwrapped(value), types.FunctionType | type(np.where) | np.ufunc):
        module = defined_in(value)
        if module == "numbagrad":  # an alias or a method, which is as pure as the definition that it was made from
            module = defined_in(inspect.unwrap(value))
        numpys = (module == "numpy" or isinstance(value, np.ufunc)) and value.__name__ in _EQUIVALENTS
        return numpys or module in _PURE_MODULES
    return False


def is_for_tensors(value: object) -> bool:
    """Whether it is a function that a formula may call, and that Numba does not know."""
    if isinstance(value, np.ufunc):
        return getattr(np, value.__name__, None) is not value
    home = getattr(value, "__module__", "") if is_stateless(value) else type(value).__module__
    return (
        callable(value) and str(home).startswith("numbagrad") and not str(home).startswith("numbagrad.custom.reading")
    )
