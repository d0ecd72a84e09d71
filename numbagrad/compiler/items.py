"""Numbers from `item()` that a function only returns, so that a replay can read them when its program has run."""

import builtins
import operator
from collections.abc import Callable
from typing import Any

from numbagrad.core.tensor import Tensor

USED_IN_PYTHON = "uses a tensor's value in Python, as a branch, a shape or `item()` does"
Operation = tuple[Callable[[Any, Any], Any], Any, Any]


class Item:
    """Stands in for such a number, and notes the arithmetic that is done on it. Any other use calls `refuse`."""

    __slots__ = ("origin", "refuse", "value")
    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to this class

    def __init__(self, origin: Tensor | Operation, value: Any, refuse: Callable[[str], None]) -> None:
        self.origin, self.value, self.refuse = origin, value, refuse

    def combine(self, function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        if not all(isinstance(x, Item | int | float) for x in (left, right)):
            return self.use(function, left, right)
        return Item((function, left, right), function(value_of(left), value_of(right)), self.refuse)

    def use(self, function: Callable[..., Any], *operands: Any) -> Any:
        self.refuse(USED_IN_PYTHON)
        return function(*map(value_of, operands))


def value_of(x: Any) -> Any:
    return x.value if isinstance(x, Item) else x


def _add_arithmetic(function: Callable[[Any, Any], Any]) -> None:
    setattr(Item, f"__{function.__name__}__", lambda self, other: self.combine(function, self, other))
    setattr(Item, f"__r{function.__name__}__", lambda self, other: self.combine(function, other, self))


def _add_use(function: Callable[..., Any]) -> None:
    setattr(Item, f"__{function.__name__}__", lambda self, *others: self.use(function, self, *others))


for _function in (operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.pow):
    _add_arithmetic(_function)
# The bytecode rules these out, unless a builtin such as `max` called the function that returned the number.
for _name in ("bool", "int", "float", "str", "abs", "round", "index", "eq", "lt", "le", "gt", "ge"):
    _add_use(getattr(builtins, _name, None) or getattr(operator, _name))
