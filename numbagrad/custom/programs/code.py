"""The form that a user's function is differentiated in: nested blocks of ops on scalars and flat memory.

A value is a number, or a handle to a block of memory, whose dtype is its elements' with a star before it.

| Op | Arguments | Results | `info` |
|---|---|---|---|
| formula | numbers | a number | the expression |
| copy | a value | the same | |
| load | handle, index | a number | the region of memory |
| store, add_to | handle, index, number | | the region |
| allocate | count | a handle | whether it is zeroed |
| foreign | numbers and handles | numbers and new handles | a `Foreign` |
| raise | | | the exception's class and arguments |
| if | condition | what either of its two blocks yields | |
| loop | count, first values | trips, last values | its `Trips` |

A loop's block takes the index and the carried values, and yields whether to go on and their next values. It runs at
most `count` times. Derivatives add the ops on the arena and the tape that `emit.py` lists.
"""

from __future__ import annotations

import dataclasses
import enum
import linecache
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from numbagrad.custom.programs.build import Value


class Trips(enum.Enum):
    """What is known of a loop's trips."""

    USERS = "they are of a loop that the user wrote, which may be very long"
    LIBRARY = "nothing"
    INDEPENDENT = "none writes what another accesses"
    DEPENDENT = "they are not worth trying to vectorise"


class Place(NamedTuple):
    """A line of the user's."""

    file: str
    line: int


class Unsupported(NotImplementedError):
    """The function does something that cannot be differentiated."""

    def __init__(self, reason: str, place: Place | None = None) -> None:
        super().__init__(reason)
        self.reason, self.place = reason, place

    def __str__(self) -> str:
        if not self.place:
            return f"cannot differentiate this function: {self.reason}"
        text = linecache.getline(*self.place).strip()
        where = f'File "{self.place.file}", line {self.place.line}' + (f"\n    {text}" if text else "")
        return f"cannot differentiate this line: {self.reason}\n  {where}"


class Rules(Protocol):
    """The derivatives of a foreign op's first result. The mappings are from positions among its arguments."""

    def tangent(self, args: Sequence[Value], results: Sequence[Value], tangents: Mapping[int, Value]) -> Value: ...

    def add_gradients(
        self, args: Sequence[Value], results: Sequence[Value], gradient: Value, shadows: Mapping[int, Value]
    ) -> None: ...


class Foreign(NamedTuple):
    """A call that is left to Numba. It has no derivative, for this `reason`, unless it has `rules`."""

    function: Any  # a Numba dispatcher
    signature: Any
    writes: bool
    reason: Unsupported
    rules: Rules | None  # one that has them does nothing but compute its result


@dataclasses.dataclass(eq=False, slots=True)
class Op:
    name: str
    args: list[Value]
    results: list[Value]
    info: Any = None
    blocks: tuple[Block, ...] = ()
    loose: bool = False  # whether it may be rounded otherwise: fused into another, or summed in any order
    mirror: Op | None = None  # for a branch or a loop of the reverse sweep, the one that it undoes


@dataclasses.dataclass(eq=False, slots=True)
class Block:
    params: list[Value] = dataclasses.field(default_factory=list)
    ops: list[Op] = dataclasses.field(default_factory=list)
    yields: list[Value] = dataclasses.field(default_factory=list)
    is_loop: bool = False
    known: dict[tuple[object, ...], Value] = dataclasses.field(default_factory=dict)  # what need not be computed again


def walk(ops: Iterable[Op]) -> Iterator[Op]:
    """The ops and those inside them, in the order of the text."""
    for op in ops:
        yield op
        for block in op.blocks:
            yield from walk(block.ops)


def contains(ops: Iterable[Op], *names: str) -> bool:
    return any(op.name in names for op in walk(ops))


def free_values(*blocks: Block) -> list[Value]:
    """What the blocks use before they define it."""
    found: dict[Value, None] = {}
    for block in blocks:
        defined = set(block.params)
        for op in block.ops:
            found |= {x: None for x in (*op.args, *free_values(*op.blocks)) if x not in defined}
            defined.update(op.results)
        found |= {x: None for x in block.yields if x not in defined}
    return [x for x in found if x.constant is None]


def sources(op: Op) -> Iterator[tuple[Value, Value]]:
    """Each value that a branch, a loop or a copy passes on, paired with the one that it becomes."""
    if op.name == "copy":
        yield op.args[0], op.results[0]
    elif op.name == "if":
        for arm in op.blocks:
            yield from zip(arm.yields, op.results, strict=True)
    elif op.name == "loop":
        (body,) = op.blocks
        for given in (op.args, body.yields):
            yield from zip(given[1:], body.params[1:], strict=True)
        yield from zip(body.params[1:], op.results[1:], strict=True)
