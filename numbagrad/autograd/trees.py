"""Values nested in containers.

`flatten` and `unflatten` serve the whole library, and each caller says what counts as a container. For the functions
after them, that is any tuple, list or dict.
"""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

K = TypeVar("K")

Build: TypeAlias = Callable[[list[Any]], Any]  # makes a container from its children
Opened: TypeAlias = tuple[Build, Iterable[Any]] | None  # how to make a container again, and its children
Structure: TypeAlias = "tuple[Build, tuple[Structure, ...]] | None"  # a tree without its leaves. None is one leaf


def flatten(tree: object, found: list[object], take_apart: Callable[[object], Opened]) -> Structure:
    """Append a tree's leaves to `found`. They are the values for which `take_apart` gives None."""
    if (opened := take_apart(tree)) is None:
        found.append(tree)
        return None
    build, children = opened
    return build, tuple([flatten(child, found, take_apart) for child in children])


def unflatten(structure: Structure, values: Iterator[object]) -> Any:
    """A tree of this structure, whose leaves are the next of `values`."""
    if structure is None:
        return next(values)
    build, children = structure
    return build([unflatten(child, values) for child in children])


def _take_apart(value: object) -> Opened:
    if isinstance(value, tuple):
        return functools.partial(tuple.__new__, type(value)), value
    if isinstance(value, dict):
        return functools.partial(_with_values, value), value.values()
    return (list, value) if isinstance(value, list) else None


def _with_values(original: dict[K, object], values: list[object]) -> dict[K, object]:
    result = copy.copy(original)
    result.update(dict(zip(original, values, strict=True)))
    return result


def leaves(tree: object) -> list[Any]:
    """Depth first, and a dict's in the order of its keys."""
    found: list[Any] = []
    flatten(tree, found, _take_apart)
    return found


def rebuilt(tree: object, values: Iterable[object]) -> Any:
    """The same containers around other leaves."""
    return unflatten(flatten(tree, [], _take_apart), iter(values))


def mapped(function: Callable[[Any], object], tree: object) -> Any:
    """The same containers around `function` of each leaf."""
    found: list[Any] = []
    return unflatten(flatten(tree, found, _take_apart), map(function, found))


def matching(tree: object, other: object) -> list[Any]:
    """The leaves of `other`, which must be nested as `tree` is, in the order of `tree`'s."""
    if isinstance(tree, dict) and isinstance(other, dict) and tree.keys() == other.keys():
        return [leaf for key in tree for leaf in matching(tree[key], other[key])]
    if isinstance(tree, tuple | list) and isinstance(other, tuple | list) and len(tree) == len(other):
        return [leaf for pair in zip(tree, other, strict=True) for leaf in matching(*pair)]
    if isinstance(tree, tuple | list | dict) or isinstance(other, tuple | list | dict):
        outlines = [mapped(lambda _: "*", side) for side in (tree, other)]
        raise RuntimeError(f"these must have the same python structure, but are {outlines[0]} and {outlines[1]}")
    return [other]


def as_tuple(value: object, *, lists: bool = False) -> tuple[Any, ...]:
    """A tuple as it is, and anything else as the only item of one. With `lists`, a list gives its items."""
    if isinstance(value, tuple):
        return value
    return tuple(value) if lists and isinstance(value, list) else (value,)
