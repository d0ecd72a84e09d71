"""The types of a kernel's arguments, on which it is specialised."""

from typing import Any, NamedTuple, TypeAlias


class Parameter(NamedTuple):
    """The type of one argument, and how it is stored in a step's table."""

    kind: str  # pointer, scratch, scalar (from a slot), constant, none or tuple
    dtype: str = ""
    parts: tuple[Any, ...] = ()  # a tuple's items
    fields: tuple[str, ...] = ()  # a named tuple's field names


Signature: TypeAlias = tuple[Parameter, ...]
