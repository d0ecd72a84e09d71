"""Loads become additions to memory in the reverse sweep. These rewrites keep those from waiting for each other.

Additions to an element that a loop does not move from are summed first. Those to neighbouring elements, which a
stencil makes, are held back for a few trips and made as one. Both let LLVM vectorise the loop.
"""

import collections
import functools
import operator
from typing import NamedTuple

from numbagrad.custom.programs import build
from numbagrad.custom.programs.build import Value
from numbagrad.custom.programs.code import Block, Op, contains, walk
from numbagrad.custom.programs.rewriting import Copier, simplified

MAX_DELAY = 8


class _Group(NamedTuple):
    """Additions at `base` plus a constant each. `base` moves by `slope` on each trip."""

    handle: Value
    region: object
    base: Value
    slope: int
    shifts: dict[Op, int]

    @property
    def last(self) -> int:
        """The shift at which an element gets its last addition."""
        return (min if self.slope > 0 else max)(self.shifts.values())

    def delay(self, op: Op) -> int:
        return abs(self.shifts[op] - self.last)


class _Loop:
    def __init__(self, op: Op) -> None:
        self.op, (self.body,) = op, op.blocks
        self.makers = {result: inner for inner in walk(self.body.ops) for result in inner.results}
        self.takes = [x for x in walk(self.body.ops) if x.name in ("load", "store")]
        found: dict[tuple[Value, object, Value], dict[Op, int]] = collections.defaultdict(dict)
        for x in self.body.ops:
            if x.name == "add_to" and x.loose and self.slope(x.args[0]) == 0:
                base, shift = build.split(x.args[1]) if self.slope(x.args[1]) else (x.args[1], 0)
                found[x.args[0], x.info, base][x] = shift
        self.groups = [_Group(*key, self.slope(key[2]), shifts) for key, shifts in found.items()]  # type: ignore[arg-type]
        self.groups = list(filter(self.is_worth_merging, self.groups))

    def slope(self, x: Value) -> int | None:
        """What an integer grows by on each trip, if that is a constant."""
        if x not in self.makers:
            return 1 if x is self.body.params[0] else None if x in self.body.params else 0
        op = self.makers[x]
        if op.name != "formula" or op.info.op not in ("add", "sub", "mul"):
            return None
        a, b = map(self.slope, op.args)
        if a is None or b is None:
            return None
        if op.info.op == "mul":
            return None if op.args[1].constant is None else a * op.args[1].constant
        return a + b if op.info.op == "add" else a - b

    def rivals(self, group: _Group) -> list[Op]:
        return [x for x in self.takes if x.info == group.region]

    def is_worth_merging(self, group: _Group) -> bool:
        if any(self.slope(x.args[0]) != 0 for x in self.rivals(group)) or group.slope not in (0, 1, -1):
            return False
        if group.slope == 0:
            return group.base not in self.makers and not any(self.clashes(group, x) for x in self.rivals(group))
        is_near = 0 < max(map(group.delay, group.shifts)) <= MAX_DELAY
        return is_near and not any(self.clashes(group, x) for x in self.rivals(group))

    def clashes(self, group: _Group, take: Op) -> bool:
        """Whether it is plain already that the loop reads what it adds to."""
        is_related = self.slope(take.args[1]) is None or build.split(take.args[1])[0] is build.split(group.base)[0]
        return take.args[0] is group.handle and is_related

    def first(self, x: Value) -> Value:
        """An index on the first trip."""
        if x not in self.makers:
            return build.ZERO if x is self.body.params[0] else x
        return build.formula(self.makers[x].info, list(map(self.first, self.makers[x].args)))

    def span(self, index: Value, low: int = 0, high: int = 0) -> tuple[Value, Value]:
        slope, start = self.slope(index) or 0, self.first(index)
        end = start + (self.op.args[0] - 1) * slope
        return (start + low, end + high) if slope >= 0 else (end + low, start + high)

    def is_safe(self) -> Value:
        """Whether nothing in the loop reads an element whose additions are held back."""
        checks = [self.op.args[0] > 0]
        for group in self.groups:
            low, high = self.span(group.base, min(group.shifts.values()), max(group.shifts.values()))
            for take in self.rivals(group):
                checks.append(build.pure("differ", [group.handle, take.args[0]], "bool"))
                if self.slope(take.args[1]) is not None:
                    least, most = self.span(take.args[1])
                    checks[-1] |= (most < low) | (high < least)
        return functools.reduce(operator.and_, checks)

    def merged(self) -> list[Value]:
        """Write the loop again. Each addition that is held back has a line of carried values to wait in."""
        lines = {op: group.delay(op) or int(not group.slope) for group in self.groups for op in group.shifts}
        zeros = [build.constant(0, op.args[2].dtype) for op, length in lines.items() for _ in range(length)]
        count, *first = self.op.args

        def split(values: list[Value]) -> dict[Op, list[Value]]:
            rest = iter(values[len(self.op.args) :])
            return {op: [next(rest) for _ in range(length)] for op, length in lines.items()}

        def step(*params: Value) -> list[Value]:
            copier, held = Copier(), split(list(params))
            copier.bind(self.body.params, params[: len(self.op.args)])
            for op in self.body.ops:
                if op not in lines:
                    copier.op(op)
            for group in self.groups:
                for op in group.shifts:
                    held[op] = [*held[op], copier[op.args[2]]] if group.slope else [held[op][0] + copier[op.args[2]]]
                if group.slope:
                    _add(group, copier[group.base] + group.last, [held[op].pop(0) for op in group.shifts])
            return [*[copier[x] for x in self.body.yields], *[x for line in held.values() for x in line]]

        results = build.loop_while(count, first + zeros, step)
        held = split(results)
        for group in self.groups:
            for trip in range(max(len(held[op]) for op in group.shifts)):
                index = self.first(group.base) + (count + trip) * group.slope + group.last
                _add(group, index, [held[op][trip] for op in group.shifts if trip < len(held[op])])
        return results[: len(self.op.results)]

    def unchanged(self) -> list[Value]:
        if not any(map(self.rivals, self.groups)):  # so there are no trips
            return [build.ZERO, *self.op.args[1:]]
        copier = Copier()
        copier.op(self.op)
        return [copier[x] for x in self.op.results]


def _add(group: _Group, index: Value, terms: list[Value]) -> None:
    build.effect("add_to", [group.handle, index, functools.reduce(operator.add, terms)], info=group.region)


def _rewrite(block: Block) -> None:
    for op in list(block.ops):
        for inner in op.blocks:
            _rewrite(inner)
        is_plain = op.name == "loop" and op.blocks[0].yields[0] is build.TRUE
        if is_plain and not contains(op.blocks[0].ops, "loop", "shadow", "release") and (loop := _Loop(op)).groups:
            with build.writing() as new, build.loosely():
                results = build.branch(loop.is_safe(), loop.merged, loop.unchanged)
            new.ops += [Op("copy", [source], [x]) for x, source in zip(op.results, results, strict=True)]
            block.ops[block.ops.index(op) : block.ops.index(op) + 1] = new.ops


def vectorised(routine: Block) -> Block:
    _rewrite(routine)
    return simplified(routine)
