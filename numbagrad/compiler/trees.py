"""Nested arguments and results, as a hashable structure and a flat list of leaves."""

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

# None for a leaf, or (class, keys, children). The keys are None for a sequence.
Structure: TypeAlias = Any


MUTABLE = (list, dict, OrderedDict)


def is_container(value: object) -> bool:
    if type(value) in MUTABLE:
        return True
    return dataclasses.is_dataclass(value) and not isinstance(value, type) and hasattr(value, "__dict__")


def flatten(value: Any, leaves: list[Any], opened: Callable[[Any], bool] = is_container) -> Structure:
    """Append the leaves. Tuples are taken apart, and so are lists, dicts and other objects if `opened` says so."""
    cls = type(value)
    if cls is tuple or (cls is list and opened(value)) or (isinstance(value, tuple) and hasattr(cls, "_fields")):
        return cls, None, tuple([flatten(item, leaves, opened) for item in value])
    items = None if not opened(value) else value if cls in MUTABLE else vars(value)
    if items is None:
        leaves.append(value)
        return None
    return cls, tuple(items), tuple([flatten(item, leaves, opened) for item in items.values()])


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    cls, keys, children = structure
    parts = [unflatten(child, leaves) for child in children]
    if keys is None:
        return parts if cls is list else tuple.__new__(cls, parts)
    if cls is dict or cls is OrderedDict:
        return cls(zip(keys, parts, strict=True))
    value = object.__new__(cls)
    vars(value).update(zip(keys, parts, strict=True))
    return value


def count_leaves(structure: Structure) -> int:
    return 1 if structure is None else sum(map(count_leaves, structure[2]))


def leaves_of(structure: Structure, value: Any) -> list[Any]:
    """The leaves of a value that is known to have this structure."""
    if structure is None:
        return [value]
    _, keys, children = structure
    parts = value if keys is None else (value if isinstance(value, dict) else vars(value)).values()
    return [leaf for child, part in zip(children, parts, strict=True) for leaf in leaves_of(child, part)]
