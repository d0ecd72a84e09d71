"""The builtins and NumPy's functions that can be followed. Each takes and gives what a variable may hold.

One that cannot take its arguments raises `Unsupported`, and the call is left to Numba.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
TABLE: dict[object, Callable[..., Any]] = {}  # a name stands for an array's method
READ: set[Callable[..., Any]] = set()  # those that are read as a user's function is, where the others are called


class Deferred(NamedTuple):
    """An implementation's result that is another call's."""

    function: Any
    args: list[Any]


def implements(*functions: object, is_read: bool = False) -> Callable[[Function], Function]:
    def register(implementation: Function) -> Function:
        TABLE.update(dict.fromkeys(functions, implementation))
        READ.update([implementation] * is_read)
        return implementation

    return register
