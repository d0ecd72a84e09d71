"""Tensors nested in tuples, lists and dicts."""

import copy
from collections.abc import Callable, Iterable
from typing import Any


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, tuple | list | dict):
        return [leaf for part in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(part)]
    return [tree]


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        result = copy.copy(tree)
        result.update({key: mapped(function, part) for key, part in tree.items()})
        return result
    if isinstance(tree, tuple):
        return tuple.__new__(type(tree), [mapped(function, part) for part in tree])
    return [mapped(function, part) for part in tree] if isinstance(tree, list) else function(tree)


def rebuilt(tree: Any, values: Iterable[Any]) -> Any:
    """The same containers around other leaves."""
    remaining = iter(values)
    return mapped(lambda _: next(remaining), tree)


def matching(tree: Any, other: Any) -> list[Any]:
    """The leaves of `other`, which must be nested as `tree` is, in the order of `tree`'s."""
    if isinstance(tree, dict) and isinstance(other, dict) and tree.keys() == other.keys():
        return [leaf for key in tree for leaf in matching(tree[key], other[key])]
    if isinstance(tree, tuple | list) and isinstance(other, tuple | list) and len(tree) == len(other):
        return [leaf for pair in zip(tree, other, strict=True) for leaf in matching(*pair)]
    if isinstance(tree, tuple | list | dict) or isinstance(other, tuple | list | dict):
        outlines = [mapped(lambda _: "*", side) for side in (tree, other)]
        raise RuntimeError(f"expected the same python structure, but got {outlines[0]} and {outlines[1]}")
    return [other]
