"""Choosing which values to keep for the reverse sweep, and which to compute again: a minimum cut."""

import math
from collections.abc import Callable, Hashable, Sequence

from numbagrad.custom.programs.build import Value
from numbagrad.ir.expr import BITS

_NEEDED: Hashable = "needed"
_LOST: Hashable = "lost"


def cheapest(needed: Sequence[Value], operands: Callable[[Value], Sequence[Value] | None]) -> list[Value]:
    """The fewest bytes of values from which all the needed ones follow, with the least left to compute.

    `operands` gives what a value can be computed from, or None if it cannot be.
    """
    room: dict[Hashable, dict[Hashable, float]] = {_NEEDED: {}, _LOST: {}}

    def connect(a: Hashable, b: Hashable, capacity: float = math.inf) -> None:
        room.setdefault(a, {})[b] = capacity
        room.setdefault(b, {}).setdefault(a, 0)

    values, seen = list(needed), set(needed)
    for x in needed:
        connect(_NEEDED, x)
    for x in values:
        connect(x, (x,), BITS.get(x.dtype, 64))  # to cut this edge is to keep the value
        before = operands(x)
        for source in [_LOST] if before is None else before:
            connect((x,), source)
        values += [y for y in dict.fromkeys(before or ()) if y not in seen]
        seen.update(before or ())
    while _LOST in (came_from := _search(room)):
        path, node = [], _LOST
        while node != _NEEDED:
            path.append((came_from[node], node))
            node = came_from[node]
        flow = min(room[a][b] for a, b in path)
        for a, b in path:
            room[a][b] -= flow
            room[b][a] += flow
    return [x for x in values if x in came_from and (x,) not in came_from]


def _search(room: dict[Hashable, dict[Hashable, float]]) -> dict[Hashable, Hashable]:
    came_from: dict[Hashable, Hashable] = {_NEEDED: _NEEDED}
    waiting: list[Hashable] = [_NEEDED]
    while waiting and _LOST not in came_from:
        node = waiting.pop()
        for following, capacity in room[node].items():
            if capacity and following not in came_from:
                came_from[following] = node
                waiting.append(following)
    return came_from
