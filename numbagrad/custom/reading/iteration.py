"""Ranges, iterators and tuples."""

import functools
import operator
from typing import Any

import numba
import numpy as np

from numbagrad.custom.programs import build
from numbagrad.custom.programs.build import ONE, ZERO, Value, constant
from numbagrad.custom.programs.code import Unsupported
from numbagrad.custom.reading import arrays, indexing
from numbagrad.custom.reading.scalars import integer
from numbagrad.custom.reading.table import implements
from numbagrad.custom.reading.values import ABSENT, Array, Lazy, List, Range, Stream, chosen, size_of, static


@implements(range, numba.prange)
def _range(*bounds: object) -> Range:
    start, stop, step = (ZERO, *bounds, ONE) if len(bounds) == 1 else (*bounds, ONE)[:3]
    return Range(integer(start), integer(stop), integer(step))


def _counted(x: Range, trips: Value) -> Value:
    value = x.start + trips * x.step
    if trips.constant is None and x.step.constant is not None and x.step.constant < 0:
        value.low = max(value.low, x.stop.low + 1)
        base, shift = build.split(value)
        base.low = max(base.low, value.low - shift)
    return value


def item_of(parts: tuple[Any, ...], index: Any) -> Any:
    if isinstance(index, slice):
        return parts[slice(*static((index.start, index.stop, index.step), "a slice of a tuple"))]
    index = integer(index)
    if index.constant is not None and -len(parts) <= index.constant < len(parts):
        return parts[index.constant]
    if index.constant is not None or not parts:
        raise Unsupported("this index is outside the tuple")
    index = indexing.wrapped(index, constant(len(parts)))
    found = parts[0]
    for i, part in enumerate(parts[1:], 1):
        found = chosen(index.eq(i), lambda part=part: part, lambda found=found: found)  # type: ignore[misc]
    return found


@implements(iter)
def stream(x: Any) -> Stream:
    """The items of something. Those of an iterator can be taken just once."""
    if isinstance(x, Stream):
        if x.uses or x.loops != _loops():
            raise Unsupported("an iterator can be used by only one loop, which must come straight after it")
        x.uses.append(None)
        return Stream(x.count, x.item, _loops(), x.lists)
    if isinstance(x, Range):
        return Stream(indexing.steps_in(x.start, x.stop, x.step), functools.partial(_counted, x), _loops())
    if isinstance(x, tuple):
        return Stream(constant(len(x)), functools.partial(item_of, x), _loops())
    whole = arrays.array(x)
    lists = (x.identity,) if isinstance(x, List) else ()
    return Stream(length(whole), lambda i: arrays.item(arrays.row(whole, i)), _loops(), lists)


def _loops() -> int:
    return sum(block.is_loop for block in build.writer().blocks)


@implements(len)
def length(x: Any) -> Value:
    if isinstance(x, Array | Lazy) and x.shape:
        return x.shape[0]
    if not isinstance(x, tuple | Range | List):
        raise Unsupported("this has no length")
    return stream(x).count


@implements(enumerate)
def _enumerate(x: object, start: Value = ZERO) -> Stream:
    items = stream(x)
    return Stream(items.count, lambda i: (i + integer(start), items.item(i)), _loops(), items.lists)


@implements(zip)
def _zip(*sources: object) -> Stream:
    streams = list(map(stream, sources))
    count = functools.reduce(build.smaller, [x.count for x in streams])
    return Stream(count, lambda i: tuple([x.item(i) for x in streams]), _loops(), sum([x.lists for x in streams], ()))


@implements(np.ndindex, numba.pndindex)
def _ndindex(*shape: Any) -> Stream:
    extents = tuple([build.larger(integer(x), 0) for x in (shape[0] if isinstance(shape[0], tuple) else shape)])
    return Stream(size_of(extents), functools.partial(indexing.unravelled, extents), _loops())


@implements(np.ndenumerate)
def _ndenumerate(x: object) -> Stream:
    whole = arrays.array(x)
    indices = _ndindex(whole.shape)
    return Stream(indices.count, lambda i: (indices.item(i), whole.element(indices.item(i))), _loops())


def unpacked(x: Any, count: int) -> tuple[Any, ...]:
    items = stream(x)
    build.fail_if(items.count.ne(count), ValueError, f"there are not {count} values to unpack")
    return tuple([items.item(constant(i)) for i in range(count)])


@implements(operator.contains)
def _contains(parts: Any, x: Any) -> Value:
    if isinstance(x, str) and isinstance(parts, tuple):
        return constant(x in static(parts, "a tuple of names"), "bool")
    if not isinstance(parts, tuple) or not all(isinstance(part, Value) and part.dtype == x.dtype for part in parts):
        raise Unsupported("`in` is supported for a tuple of numbers of one type")
    return functools.reduce(operator.or_, [x.eq(part) for part in parts], build.FALSE)


def first_item(items: Stream) -> tuple[Any, Value]:
    """The first item, and whether there is one."""
    return chosen(items.count > 0, lambda: items.item(ZERO), lambda: ABSENT), items.count > 0


implements(slice)(lambda *bounds: slice(*bounds))
