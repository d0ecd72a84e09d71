"""Functions of each element."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagrad.core import dtypes
from numbagrad.custom import tracing, vocabulary
from numbagrad.custom.programs import build, rules
from numbagrad.custom.programs.build import Value, cast, where
from numbagrad.custom.programs.code import Unsupported
from numbagrad.custom.reading import arrays, scalars
from numbagrad.custom.reading.arrays import elements, mapped
from numbagrad.custom.reading.table import implements
from numbagrad.custom.reading.values import Array, Lazy, Method, common, dtype_of, static, type_of
from numbagrad.ir.expr import variable


def on_numbers(function: Any, *operands: object) -> tuple[Callable[[list[Value]], Value], str]:
    """An operator, a ufunc or a function of `math` as it works on these operands' elements, and its dtype."""
    name = scalars.name_of(function)
    if not name or not all(isinstance(x, Value | Array | Lazy) for x in operands):
        raise Unsupported(f"{getattr(function, '__name__', function)} is not supported on these operands")
    dtype = scalars.result_dtype(function, *map(type_of, operands))
    return functools.partial(scalars.compute, name, dtype), dtype


def apply(function: Any, *operands: object) -> Any:
    if isinstance(function, np.ufunc) and len(operands) == function.nin + 1:
        return arrays.assign(arrays.writable(operands[-1]), apply(function, *operands[:-1]))
    return mapped(*on_numbers(function, *operands), operands)


def converted(x: object, kind: object) -> Any:
    dtype = dtype_of(kind)
    return mapped(lambda parts: cast(parts[0], dtype), dtype, [x])


@implements("astype")
def _astype(x: object, dtype: object) -> Array:
    return arrays.copied(elements(x), dtype_of(dtype))


@implements(np.where)
def _where(condition: object, a: object, b: object) -> Any:
    dtype = np.promote_types(elements(a).dtype, elements(b).dtype).name
    return mapped(lambda x: where(cast(x[0], "bool"), cast(x[1], dtype), cast(x[2], dtype)), dtype, [condition, a, b])


@implements(np.clip, "clip")
def _clip(x: object, a_min: object = None, a_max: object = None) -> Any:
    dtype = elements(x).dtype
    for function, bound in ((np.maximum, a_min), (np.minimum, a_max)):
        x = x if bound is None else apply(function, x, bound)
    return converted(x, dtype)


@implements(np.round, np.around)
def _rounded(x: object, decimals: object = None) -> Any:
    dtype, scale = elements(x).dtype, 10.0 ** (static(decimals, "the number of decimals") or 0)
    if "float" not in dtype:
        raise Unsupported("only floats can be rounded")
    return mapped(lambda parts: build.apply("rint", parts[0] * scale) / scale, dtype, [x])


@implements(round)
def _round(x: object, ndigits: object = None) -> Value:
    return cast(_rounded(x), "int64") if ndigits is None else _rounded(x, ndigits)


def _extreme(pick: Callable[[Value, Value], Value], *args: Any) -> Value:
    numbers = list(map(scalars.number, args[0] if len(args) == 1 and isinstance(args[0], tuple) else args))
    dtype = common(*[x.dtype for x in numbers])
    return functools.reduce(pick, [cast(x, dtype) for x in numbers])


larger, smaller = (functools.partial(_extreme, pick) for pick in (build.larger, build.smaller))


@implements(divmod)
def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    return apply(np.floor_divide, a, b), apply(np.remainder, a, b)


@implements(np.real, np.conj, "conj", "conjugate")
def _itself(x: object) -> object:
    return mapped(lambda parts: parts[0], elements(x).dtype, [x])


def on_symbols(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Value | None:
    """In an `elementwise` formula, what a tensor's function or method, SciPy's, or another formula gives."""
    if isinstance(function, Method) and isinstance(function.owner, Value):
        name, args = function.name, [function.owner, *args]
        function = lambda x, *rest, **named: getattr(x, name)(*rest, **named)  # noqa: E731
    elif not vocabulary.is_for_tensors(function):
        return None
    varying = [x for x in (*args, *kwargs.values()) if isinstance(x, Value) and x.constant is None]
    inputs = [variable(i, x.dtype) for i, x in enumerate(varying)]

    def call(*symbols: object) -> object:
        def given(x: object) -> object:
            return symbols[varying.index(x)] if x in varying else static(x, "this argument")

        return function(*map(given, args), **{key: given(x) for key, x in kwargs.items()})

    dtype = dtypes.BY_NAME[common(*[x.dtype for x in varying] or ["float64"])]
    return rules.evaluate(tracing.trace(call, inputs, dtype), varying)
