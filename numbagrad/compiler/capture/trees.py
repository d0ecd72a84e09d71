"""What a call has made, as a hashable structure and a flat list of leaves."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from numbagrad.compiler.guards.purity import is_named_tuple
from numbagrad.compiler.guards.reach import attributes_of

# None for a leaf, or a class and its children. Those of a dict or an object are its keys and values in turn.
Structure: TypeAlias = Any


def flatten(value: Any, leaves: list[Any], opened: Callable[[Any], bool]) -> Structure:
    """Append the leaves. Tuples are taken apart, and so are lists, dicts and other objects if `opened` says so."""
    cls = type(value)
    if cls is tuple or is_named_tuple(cls):
        parts = list(tuple.__iter__(value))
    elif not opened(value):
        leaves.append(value)
        return None
    elif cls is list:
        parts = value
    else:
        parts = [part for pair in (value if issubclass(cls, dict) else attributes_of(value)).items() for part in pair]
    return cls, tuple([flatten(part, leaves, opened) for part in parts])


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    cls, children = structure
    parts = [unflatten(child, leaves) for child in children]
    if cls is list:
        return parts
    if issubclass(cls, tuple):
        return tuple.__new__(cls, parts)
    items = zip(parts[::2], parts[1::2], strict=True)
    if cls is dict or cls is OrderedDict:
        return cls(items)
    value = object.__new__(cls)
    attributes_of(value).update(items)
    return value
