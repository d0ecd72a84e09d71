"""The containers that a recorded call makes, and how a replay makes them again."""

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from numbagrad.autograd.trees import Opened
from numbagrad.compiler.guards.purity import is_named_tuple
from numbagrad.compiler.guards.reach import attributes_of


def take_apart(is_new: Callable[[object], bool], value: Any) -> Opened:
    """For `trees.flatten`: open a tuple, and a list, a dict or another object if `is_new` says so.

    The children of a dict or an object are its keys and values in turn. No code of the user's runs.
    """
    cls = type(value)
    if cls is tuple:
        return tuple, value
    if is_named_tuple(cls):
        return functools.partial(tuple.__new__, cls), tuple.__iter__(value)
    if not is_new(value):
        return None
    if cls is list:
        return list, value
    members = value if issubclass(cls, dict) else attributes_of(value)
    return functools.partial(_from_members, cls), [part for pair in members.items() for part in pair]


def _from_members(cls: type, parts: list[Any]) -> object:
    items = zip(parts[::2], parts[1::2], strict=True)
    if cls is dict or cls is OrderedDict:
        return cls(items)
    value: object = object.__new__(cls)
    attributes_of(value).update(items)
    return value
