"""Whole arrays: making them, broadcasting them, and the loops that visit their elements."""

from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.custom.programs import build
from numbagrad.custom.programs.build import ONE, ZERO, Value, cast
from numbagrad.custom.programs.code import Unsupported
from numbagrad.custom.reading.values import Array, Extents, Lazy, List, common, size_of

Elements = Array | Lazy


def over(shape: Sequence[Value], first: Sequence[Value], step: Callable[..., Any], outer: Extents = ()) -> list[Value]:
    """Nested loops. `step(indices, *carried)` gives the next carried values."""
    if not shape:
        return list(step(outer, *first) or ())
    if shape[0] is ONE:
        return over(shape[1:], first, step, (*outer, ZERO))
    return build.loop(shape[0], first, lambda i, *carried: over(shape[1:], carried, step, (*outer, i)))


def counts(*parts: Elements) -> Extents:
    """What `over` takes to visit each element of arrays of one shape: a single loop, if that can."""
    shape = parts[0].shape
    return (*[ONE] * (len(shape) - 1), size_of(shape)) if shape and all(x.is_flat for x in parts) else shape


def allocated(shape: Sequence[Value], dtype: str, zeroed: bool = False) -> Array:
    for extent in shape:
        build.fail_if(extent < 0, ValueError, "negative dimensions are not allowed")
    extents = [build.larger(extent, 0) for extent in shape]  # which says so to what follows
    return Array.over(build.allocate(size_of(extents), dtype, zeroed), extents)


def _fill(target: Array, source: Elements) -> Array:
    def step(indices: Extents) -> None:
        build.store(target.handle, target.position(indices), cast(source.element(indices), target.dtype))

    over(counts(target, source), [], step)
    return target


def copied(x: Elements, dtype: str | None = None) -> Array:
    return _fill(Array.over(build.allocate(size_of(x.shape), dtype or x.dtype), x.shape), x)


def forced(x: Any) -> Any:
    """Anything as it is, but a lazy array in memory."""
    return copied(x) if isinstance(x, Lazy) else x


def elements(x: object) -> Elements:
    """What NumPy would make an array of."""
    if isinstance(x, Array | Lazy):
        return x
    if isinstance(x, List):
        return x.items()
    if isinstance(x, Value):
        return Lazy(x.dtype, (), lambda _: x, is_flat=True)
    if not isinstance(x, tuple) or not x:
        raise Unsupported(f"an array cannot be made of a {type(x).__name__}")
    parts = list(map(elements, x))
    shape = build.constant(len(parts)), *parts[0].shape
    result = Array.over(build.allocate(size_of(shape), common(*[part.dtype for part in parts])), shape)
    for i, part in enumerate(parts):
        require_same(part.shape, parts[0].shape, "the parts of an array must have one shape")
        _fill(row(result, build.constant(i)), part)
    return result


def array(x: object) -> Array:
    return forced(elements(x))


def row(x: Array, index: Value) -> Any:
    if len(x.shape) == 0:
        raise Unsupported("a 0-d array has no items")
    layout = "C" if x.layout == "C" else "A"
    return x.view(offset=x.offset + index * x.strides[0], shape=x.shape[1:], strides=x.strides[1:], layout=layout)


def item(x: Elements) -> Any:
    """An array as it is, but a 0-d one as its number."""
    return x if x.shape else x.element(())


def require_same(a: Sequence[Value], b: Sequence[Value], message: str) -> None:
    if len(a) != len(b):
        raise Unsupported(message)
    for m, n in zip(a, b, strict=True):
        build.fail_if(m.ne(n), ValueError, message)


def _covers(whole: Value, part: Value) -> bool:
    """Whether an extent came from broadcasting the other."""
    choice = whole.made_by("where")
    joined = choice and choice[0].made_by("eq") == [choice[2], ONE]
    return part is ONE or whole is part or bool(choice and joined and any(_covers(x, part) for x in choice[1:]))


def _joined(a: Value, b: Value) -> Value:
    if _covers(a, b) or _covers(b, a):
        return a if _covers(a, b) else b
    build.fail_if(a.ne(b) & a.ne(1) & b.ne(1), ValueError, "operands could not be broadcast together")
    return a if a.constant is not None else b if b.constant is not None else build.where(a.eq(1), b, a)


def _step(extent: Value, whole: Value) -> Value:
    """1, or 0 along an axis that is stretched. LLVM makes a loop for a stride of 1 only if it cannot see into it."""
    if extent is whole or extent.constant is not None:
        return ZERO if extent is ONE else ONE
    return build.pure("hidden", [cast(extent.ne(1), "int64")], "int64")


def stretched(x: Elements, shape: Extents) -> Elements:
    """An array broadcast to a shape that it is known to fit."""
    if x.shape == shape:
        return x
    if isinstance(x, Lazy) and x.shape and (len(x.shape) < len(shape) or ONE in x.shape):
        x = copied(x)  # or each element would be computed many times
    added = len(shape) - len(x.shape)
    steps = [_step(*pair) for pair in zip(x.shape, shape[added:], strict=True)]
    if isinstance(x, Array):
        strides = [stride * step for stride, step in zip(x.strides, steps, strict=True)]
        return x.view(shape=shape, strides=(*[ZERO] * added, *strides), layout="A")
    lazy = x
    reads = tuple([read.view(shape=()) for read in x.reads])  # no longer element by element
    return Lazy(
        x.dtype,
        shape,
        lambda at: lazy.element([i * s for i, s in zip(at[added:], steps, strict=True)]),
        reads,
        not x.shape,
    )


def mapped(function: Callable[[list[Value]], Value], dtype: str, operands: Sequence[object]) -> Any:
    """A function of numbers, on operands that broadcast. It gives a number if they have no axes."""
    parts = list(map(elements, operands))
    shape = [ONE] * max(len(x.shape) for x in parts)
    for x in parts:
        for axis, extent in enumerate(x.shape, len(shape) - len(x.shape)):
            shape[axis] = _joined(shape[axis], extent)
    parts = [stretched(x, tuple(shape)) for x in parts]
    reads = tuple([read for x in parts for read in x.reads])
    is_flat = all(x.is_flat for x in parts)
    return item(Lazy(dtype, tuple(shape), lambda at: function([x.element(at) for x in parts]), reads, is_flat))


def fitted(source: object, shape: Extents) -> Elements:
    """What is assigned to an array of this shape."""
    x = elements(source)
    while len(x.shape) > len(shape):
        require_same(x.shape[:1], [ONE], "cannot assign an array that has more axes")
        x = row(forced(x), ZERO)
    for extent, wanted in zip(x.shape[::-1], shape[::-1], strict=False):
        build.fail_if(extent.ne(wanted) & extent.ne(1), ValueError, "cannot assign an array of another shape")
    return stretched(x, shape)


def _is_same(a: Array, b: Array) -> bool:
    return (a.handle, a.offset, a.shape, a.strides) == (b.handle, b.offset, b.shape, b.strides)


def is_passed_on(handle: Value) -> bool:
    """Whether it comes from a branch or a loop, and so may be any block."""
    return bool(handle.op.blocks if handle.op else handle.block and handle.block.is_loop)


def may_overlap(a: Array, b: Array) -> bool:
    return a.handle is b.handle or (a.dtype == b.dtype and (is_passed_on(a.handle) or is_passed_on(b.handle)))


def apart(source: Elements, target: Array) -> Elements:
    """The source, copied if writing the target's elements in turn could change it."""
    return copied(source) if any(may_overlap(x, target) and not _is_same(x, target) for x in source.reads) else source


def writable(target: object) -> Array:
    if not isinstance(target, Array) or target.readonly:
        raise Unsupported(
            f"a {'read-only array' if isinstance(target, Array) else type(target).__name__} cannot be written"
        )
    return target


def assign(target: Array, source: object) -> Array:
    if not (isinstance(source, Array) and _is_same(source, target)):
        _fill(writable(target), apart(fitted(source, target.shape), target))
    return target


def update(target: Array, function: Callable[[list[Value]], Value], source: object) -> Array:
    """`target += source` and the like. As in Numba, a source that is a view of the target is read as it changes."""
    other = fitted(source, target.shape)
    other = other if isinstance(source, Array) else apart(other, target)
    combined = Lazy(
        target.dtype, target.shape, lambda at: function([target.element(at), other.element(at)]), (), other.is_flat
    )
    return _fill(writable(target), combined)
