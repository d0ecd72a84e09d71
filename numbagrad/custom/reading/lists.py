"""Lists of numbers. One that grows is a new value, which takes the place of the old in every variable."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from numbagrad.custom.programs import build
from numbagrad.custom.programs.build import ZERO, Value
from numbagrad.custom.programs.code import Unsupported
from numbagrad.custom.reading import arrays
from numbagrad.custom.reading.values import ABSENT, Array, Identity, List, Listed, Stream, chosen, common, like


def stored(x: Any, frame: object) -> Any:
    """Anything as it is, but with each list of numbers that was written out as one that can change."""
    if isinstance(x, Listed) and all(isinstance(part, Value) for part in x):
        return List(Identity(frame), build.constant(len(x)), arrays.array(x).handle if x else ABSENT)
    return like(x, [stored(part, frame) for part in x]) if isinstance(x, tuple) else x


def repeated(parts: Listed, count: Value, frame: object) -> List:
    row = arrays.array(parts)
    if len(row.shape) != 1:
        raise Unsupported("only a list of numbers can be repeated")
    rows = arrays.copied(arrays.stretched(row, (build.larger(count, 0), *row.shape)))
    return List(Identity(frame), rows.shape[0] * len(parts), rows.handle)


def appended(old: List, x: object) -> List:
    if not isinstance(x, Value) or (
        old.handle is not ABSENT and common(x.dtype, old.handle.element) != old.handle.element
    ):
        raise Unsupported("only numbers of one type can be appended to a list")
    handle = build.constant(0, "*" + x.dtype) if old.handle is ABSENT else old.handle

    def grown() -> Value:
        larger = Array.over(build.allocate(2 * old.count + 8, handle.element), [old.count])
        return arrays.assign(larger, Array.over(handle, [old.count])).handle

    has_room = build.FALSE if old.count is ZERO else old.count < build.pure("size", [handle], "int64")
    roomy = chosen(has_room, lambda: handle, grown)
    build.store(roomy, old.count, build.cast(x, handle.element))
    return dataclasses.replace(old, count=old.count + 1, handle=roomy)


def within(x: object) -> Iterator[List]:
    if isinstance(x, List):
        yield x
    for part in x if isinstance(x, tuple) else ():
        yield from within(part)


def replaced(x: Any, new: List) -> Any:
    """A variable's value after a list has grown."""
    if isinstance(x, Stream) and new.identity in x.lists:
        raise Unsupported("a list cannot grow while a loop takes its items")
    if isinstance(x, tuple):
        return like(x, [replaced(part, new) for part in x])
    return new if isinstance(x, List) and x.identity is new.identity else x


def latest(old: List, held: Sequence[object]) -> List:
    return next((x for x in within(tuple(held)) if x.identity is old.identity), old)
