"""What a variable may hold while a function is read. Only numbers and memory are left in the program.

Beside these classes there are `Value`s, tuples, slices, and Python objects that are the same on every run.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core import registry

from numbagrad.custom.programs import build
from numbagrad.custom.programs.build import Value
from numbagrad.custom.programs.code import Block, Unsupported
from numbagrad.ir.expr import BITS

Extents = tuple[Value, ...]
DTYPES = {name for name in BITS if not name.startswith("complex") and not name.endswith("float16")}
ABSENT = object()  # a variable that has no value on some path
TYPING = registry.cpu_target.typing_context


@dataclasses.dataclass(frozen=True, eq=False)
class Array:
    """The offset and the strides count elements. `layout` is Numba's: C, F or A."""

    handle: Value
    offset: Value
    shape: Extents
    strides: Extents
    layout: str = "C"
    readonly: bool = False

    @staticmethod
    def over(handle: Value, shape: Sequence[Value], readonly: bool = False) -> Array:
        strides = [size_of(shape[axis + 1 :]) for axis in range(len(shape))]
        return Array(handle, build.ZERO, tuple(shape), tuple(strides), "C", readonly)

    @property
    def dtype(self) -> str:
        return self.handle.element

    @property
    def reads(self) -> tuple[Array, ...]:
        return (self,)

    @property
    def is_flat(self) -> bool:
        return self.strides == Array.over(self.handle, self.shape).strides

    def position(self, indices: Sequence[Value]) -> Value:
        return sum([index * stride for index, stride in zip(indices, self.strides, strict=True)], self.offset)

    def element(self, indices: Sequence[Value]) -> Value:
        return build.load(self.handle, self.position(indices))

    def view(self, **changes: Any) -> Array:
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True, eq=False)
class Lazy:
    """An array whose elements are computed where they are used, so that an expression is one loop.

    If it `is_flat`, its last index alone can count through all its elements.
    """

    dtype: str
    shape: Extents
    element: Callable[[Sequence[Value]], Value]
    reads: tuple[Array, ...] = ()
    is_flat: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Range:
    start: Value
    stop: Value
    step: Value


@dataclasses.dataclass(frozen=True, eq=False)
class Identity:
    """What the values of one list have in common. Only `frame` can make it grow, until that has returned."""

    frame: object


@dataclasses.dataclass(frozen=True, eq=False)
class List:
    """A list of numbers. Its handle is ABSENT for as long as their dtype is not known."""

    identity: Identity
    count: Value
    handle: Any

    def items(self) -> Array:
        handle = build.constant(0, "*float64") if self.handle is ABSENT else self.handle
        return Array.over(handle, [self.count])


@dataclasses.dataclass(frozen=True, eq=False)
class Stream:
    """An iterator, which was made inside so many `loops`. `uses` has an entry for each that has started on it."""

    count: Value
    item: Callable[[Value], Any]
    loops: int
    lists: tuple[Identity, ...] = ()  # those that it takes its items from
    uses: list[object] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, eq=False)
class Method:
    owner: Any
    name: str


@dataclasses.dataclass(frozen=True, eq=False)
class Unusable:
    """What cannot be represented. It is an error only to use it."""

    reason: str


class Listed(tuple[Any, ...]):
    """A list that is written out, and never changed."""


class Raised(NamedTuple):
    error: type[BaseException]
    args: tuple[object, ...]


def size_of(shape: Sequence[Value]) -> Value:
    return math.prod(shape[::-1], start=build.ONE)


def static(x: object, what: str) -> Any:
    """The Python object behind something that must be the same on every run."""
    if isinstance(x, tuple):
        return tuple([static(part, what) for part in x])
    if isinstance(x, Array | Lazy | List) or (isinstance(x, Value) and x.constant is None):
        raise Unsupported(f"{what} must be a constant")
    return x.constant if isinstance(x, Value) else x


def like(example: tuple[Any, ...], parts: Sequence[Any]) -> tuple[Any, ...]:
    """A tuple of the same class."""
    return getattr(type(example), "_make", type(example))(parts)


def dtype_of(kind: Any) -> str:
    """The dtype that a Numba type, a NumPy dtype or a class of numbers stands for."""
    name = str(types.unliteral(kind)) if isinstance(kind, types.Type) else np.dtype(kind).name
    if name not in DTYPES:
        raise Unsupported(f"values of the type {name} are not supported")
    return name


def type_of(x: object) -> types.Type:
    if isinstance(x, Value):
        return numba.from_dtype(np.dtype(x.dtype))
    if isinstance(x, Array | Lazy):
        layout, readonly = (x.layout, x.readonly) if isinstance(x, Array) else ("C", False)
        return types.Array(numba.from_dtype(np.dtype(x.dtype)), len(x.shape), layout, readonly)
    if isinstance(x, slice):
        return types.slice2_type if x.step is None else types.slice3_type
    if isinstance(x, tuple):
        return types.BaseTuple.from_types(list(map(type_of, x)), type(x) if hasattr(x, "_fields") else None)
    try:
        return types.StringLiteral(x) if isinstance(x, str) else TYPING.resolve_value_type(x)
    except ValueError:
        raise Unsupported(f"a {type(x).__name__} cannot be used here") from None


@functools.cache
def common(*dtypes: str) -> str:
    """The dtype that Numba gives a variable which holds any of these."""
    return dtype_of(TYPING.unify_types(*[numba.from_dtype(np.dtype(name)) for name in dtypes]))


Leaf = Callable[[Any, Any], Value]


def merged(a: Any, b: Any, leaf: Leaf) -> Any:
    """What is either of two things. `leaf` gives what is either of two values, of which one may be ABSENT."""
    x, y = (b if a is ABSENT else a), (a if b is ABSENT else b)

    def part(get: Callable[[Any], Any]) -> Any:
        return merged(a if a is ABSENT else get(a), b if b is ABSENT else get(b), leaf)

    if isinstance(x, Value) and isinstance(y, Value):
        return leaf(a, b)
    if isinstance(x, Unusable) or isinstance(y, Unusable):
        return x if isinstance(x, Unusable) else y
    if isinstance(x, Array) and isinstance(y, Array) and (x.dtype, len(x.shape)) == (y.dtype, len(y.shape)):
        handle, offset, shape, strides = part(operator.attrgetter("handle", "offset", "shape", "strides"))
        return Array(
            handle, offset, shape, strides, x.layout if x.layout == y.layout else "A", x.readonly or y.readonly
        )
    if type(x) is type(y) and isinstance(x, tuple) and len(x) == len(y):
        return like(x, [part(operator.itemgetter(i)) for i in range(len(x))])
    if isinstance(x, List) and isinstance(y, List) and x.identity is y.identity:
        return List(x.identity, *part(lambda side: (side.count, side.handle)))
    if type(x) is type(y) and isinstance(x, Range | slice):
        return type(x)(*part(lambda side: (side.start, side.stop, side.step)))
    if x is y or (type(x) is type(y) and isinstance(x, str | np.dtype) and x == y):
        return x
    return Unusable(f"a variable is {_described(x)} on one path and {_described(y)} on another")


def _described(x: object) -> str:
    return f"of the type {type_of(x)}" if isinstance(x, Value | Array) or x is None else f"a {type(x).__name__}"


def chosen(condition: Value, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """What one of two functions gives, of which only one runs."""
    if condition.constant is not None:
        return (then if condition.constant else otherwise)()
    arms, given = (Block(), Block()), []
    for arm, write in zip(arms, (then, otherwise), strict=True):
        with build.inside(arm):
            given.append(write())
    choice = build.Choice(condition, *arms)

    def leaf(a: Any, b: Any) -> Value:
        present = [x for x in (a, b) if x is not ABSENT]
        if len(present) == 1 and build.is_visible(present[0]):
            return present[0]
        dtype, sides = present[0].dtype if present[0].is_handle else common(*[x.dtype for x in present]), []
        for arm, x in zip(arms, (a, b), strict=True):
            with build.inside(arm):
                sides.append(build.constant(0, dtype) if x is ABSENT else build.cast(x, dtype))
        return choice.between(*sides)

    if all(isinstance(x, dict) for x in given):  # variables, of which each side may lack some
        names = given[0] | given[1]
        return choice.close(
            {name: merged(given[0].get(name, ABSENT), given[1].get(name, ABSENT), leaf) for name in names}
        )
    return choice.close(merged(given[0], given[1], leaf))
