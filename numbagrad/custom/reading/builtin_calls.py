"""The calls that only rearrange what variables hold: subscripts, conversions, and work on strings and tuples."""

from __future__ import annotations

import enum
import operator
from typing import Any

import numba
import numpy as np

from numbagrad.custom.programs.build import Value
from numbagrad.custom.reading import (
    arrays,
    elementwise,
    indexing,
    iteration,
    scalars,
)
from numbagrad.custom.reading.values import (
    ABSENT,
    Array,
    Listed,
    Raised,
)
from numbagrad.custom.rebinding import Parts


class _Text(str):
    """Stands for a string that is made as the function runs, for a message."""

    def __add__(self, other: str) -> _Text:
        return _Text(str(self) + other)

    def __radd__(self, other: str) -> _Text:
        return _Text(other + str(self))


def _subscript(x: Any, key: Any) -> Any:
    if isinstance(x, Parts):
        return x[key.constant if isinstance(key, Value) else key]
    return iteration.item_of(x, key) if isinstance(x, tuple) else indexing.get(x, key)


def _instance(kind: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if isinstance(kind, numba.types.Type) or issubclass(kind, int | float | np.number | np.bool_):
        return elementwise.converted(args[0], kind) if len(args) == 1 else ABSENT
    if issubclass(kind, BaseException):
        return Raised(kind, tuple([str(x) if isinstance(x, str) else getattr(x, "constant", None) for x in args]))
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return kind(*map(arrays.forced, args), **{name: arrays.forced(x) for name, x in kwargs.items()})
    return ABSENT


def call(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """The result, in which Python's own numbers may be left, or ABSENT if it is no such call."""
    if function is operator.getitem:
        return _subscript(*args)
    if function is bool or function is operator.not_:
        return scalars.truth(*args) if function is bool else ~scalars.truth(*args)
    if function is print or function is str:
        return _Text("...") if function is str else None
    if isinstance(function, type | numba.types.Type):
        return _instance(function, args, kwargs)
    if function in (operator.is_, operator.is_not) and not all(isinstance(x, Value | Array) for x in args):
        return function(*args)
    if function is operator.add and all(isinstance(x, tuple) for x in args):
        return Listed(function(*args)) if isinstance(args[0], Listed) else function(*args)
    is_known = function is operator.add or not any(isinstance(x, _Text) for x in args)
    if is_known and scalars.name_of(function) and all(isinstance(x, str | enum.Enum | np.dtype) for x in args):
        return function(*args)
    return ABSENT
