"""Numbers from `item()` that a function only returns, so that a replay can read them when its program has run."""

import builtins
import operator
from collections.abc import Callable
from typing import Any

from numbagrad.compiler.guards import purity
from numbagrad.core.plans.primitive import number_type
from numbagrad.core.tensor import Tensor
from numbagrad.symbols import Symbol, hint

USED_IN_PYTHON = "uses a tensor's value in Python, as a branch, a shape or `item()` does"
Operation = tuple[Callable[[Any, Any], Any], Any, Any]


class Item:
    """Stands in for such a number, and notes the arithmetic that is done on it. Any other use calls `refuse`."""

    __slots__ = ("origin", "refuse", "value")
    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to this class

    def __init__(self, origin: Tensor | Operation, value: object, refuse: Callable[[str], None]) -> None:
        self.origin, self.value, self.refuse = origin, value, refuse

    def combine(self, function: Callable[..., object], left: object, right: object) -> object:
        if not all(issubclass(type(x), Item | Symbol) or (purity.is_atom(x) and number_type(x)) for x in (left, right)):
            return self.use(function, left, right)
        return Item((function, left, right), function(hint(value_of(left)), hint(value_of(right))), self.refuse)

    def use(self, function: Callable[..., object], *operands: object) -> object:
        self.refuse(USED_IN_PYTHON)
        return function(*map(value_of, operands))


def value_of(x: object) -> object:
    return x.value if type(x) is Item else x


def without_items(result: object, seen: set[int]) -> object:
    """The result with numbers in place of its items. Those can only be in tuples, lists and dicts written out."""
    if type(result) is tuple:
        parts = [without_items(part, seen) for part in result]
        return tuple(parts) if any(map(operator.is_not, parts, result)) else result
    if (type(result) is list or type(result) is dict) and id(result) not in seen:
        seen.add(id(result))
        for key, part in list(result.items() if type(result) is dict else enumerate(result)):
            if (plain := without_items(part, seen)) is not part:
                result[key] = plain
    return value_of(result)


def _add_arithmetic(function: Callable[..., object]) -> None:
    setattr(Item, f"__{function.__name__}__", lambda self, other: self.combine(function, self, other))
    setattr(Item, f"__r{function.__name__}__", lambda self, other: self.combine(function, other, self))


def _add_use(function: Callable[..., object]) -> None:
    setattr(Item, f"__{function.__name__}__", lambda self, *others: self.use(function, self, *others))


for _function in (operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.pow):
    _add_arithmetic(_function)
# `flow` rules these out, but for what the other operand of some arithmetic does.
for _name in ("bool", "int", "float", "str", "abs", "round", "index", "eq", "lt", "le", "gt", "ge"):
    _add_use(getattr(builtins, _name, None) or getattr(operator, _name))
