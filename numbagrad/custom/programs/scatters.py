"""Loads become additions to memory in the reverse sweep. These rewrites let LLVM vectorise the loops that make them.

Additions to an element that a loop does not move from are summed first. Those to neighbouring elements, which a
stencil makes, are held back for a few trips and made as one. If the trips then have no element in common, they run in
the order of memory, and LLVM is told so. What cannot be proved is checked before the loop.
"""

import collections
import dataclasses
import functools
import itertools
import operator

from numbagrad.custom.programs import build, rules
from numbagrad.custom.programs.build import Value
from numbagrad.custom.programs.code import Block, Op, Trips, walk
from numbagrad.custom.programs.rewriting import Copier, simplified

MAX_DELAY = 8
MAX_CHECKS = 64


@dataclasses.dataclass(eq=False)
class _Stream:
    """A loop's accesses to one block at `base` plus a constant each. `base` grows by `slope` on each trip, if known."""

    handle: Value
    region: object
    base: Value
    slope: int | None
    shifts: dict[Op, int]

    def named(self, *names: str) -> list[Op]:
        return [op for op in self.shifts if op.name in names]

    @property
    def last(self) -> int:
        """The shift at which the loop meets an element for the last time."""
        return (min if (self.slope or 0) > 0 else max)(self.shifts.values())

    def delay(self, op: Op) -> int:
        return abs(self.shifts[op] - self.last)

    @property
    def reach(self) -> int:
        return max(map(self.delay, self.shifts))

    @property
    def restarts(self) -> bool:
        """Whether each element is taken and cleared before any addition, as for a stencil that works in place."""
        take = list(self.shifts)[:2]
        is_take = [op.name for op in take] == ["load", "store"] and take[1].args[2].constant == 0
        return is_take and take == self.named("load", "store") and {self.reach} == set(map(self.delay, take))


class _Loop:
    def __init__(self, op: Op) -> None:
        self.op, (self.body,) = op, op.blocks
        self.makers = {result: inner for inner in walk(self.body.ops) for result in inner.results}
        found: dict[tuple[Value, object, Value], dict[Op, int]] = collections.defaultdict(dict)
        for x in walk(self.body.ops):
            if x.name in ("load", "store", "add_to"):
                base, shift = build.split(x.args[1]) if self.slope(x.args[1]) else (x.args[1], 0)
                found[x.args[0], x.info, base][x] = shift
        self.streams = [_Stream(*key, self.slope(key[2]), shifts) for key, shifts in found.items()]
        self.held = list(filter(self.can_hold, self.streams))
        self.is_independent = self.only_sums() and all(map(self.is_private, self.streams))
        self.pairs = self.to_check()
        if self.pairs is None and self.is_independent:
            self.is_independent = False
            self.pairs = self.to_check()

    def to_check(self) -> list[tuple[_Stream, _Stream]] | None:
        """The pairs that must lie apart, unless there is no telling whether they do."""
        pairs = [(a, b) for a, b in itertools.combinations(self.streams, 2) if self.must_not_meet(a, b)]
        return pairs if len(pairs) <= MAX_CHECKS and all(self.can_check(*pair) for pair in pairs) else None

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

    def can_hold(self, x: _Stream) -> bool:
        adds = x.named("add_to")
        if self.slope(x.handle) != 0 or not adds or not all(op.loose for op in adds):
            return False
        if not set(x.shifts) <= set(self.body.ops):
            return False
        if x.slope == 0:
            return x.base not in self.makers and len(adds) == len(x.shifts)
        return x.slope in (1, -1) and 0 < x.reach <= MAX_DELAY and (len(adds) == len(x.shifts) or x.restarts)

    def is_private(self, x: _Stream) -> bool:
        """Whether no trip writes what another accesses."""
        if x in self.held:
            return not x.restarts
        return not x.named("store", "add_to") or (x.slope is not None and x.reach < abs(x.slope))

    def only_sums(self) -> bool:
        uses = collections.Counter([x for op in walk(self.body.ops) for x in op.args] + self.body.yields)
        for op in walk(self.body.ops):
            uses.update([x for arm in op.blocks for x in arm.yields])
        carried = zip(self.body.params[1:], self.body.yields[1:], strict=True)
        is_cheap = all(rules.is_cheap(op.info) for op in walk(self.body.ops) if op.name == "formula")
        return is_cheap and all(
            param in (after.made_by("add") or ()) and after.op and after.op.loose and uses[param] == uses[after] == 1
            for param, after in carried
        )

    def must_not_meet(self, a: _Stream, b: _Stream) -> bool:
        if a.region != b.region or not (a.named("store", "add_to") or b.named("store", "add_to")):
            return False
        commute = not (a.named("load", "store") or b.named("load", "store"))
        if self.is_independent:
            return not (commute and any(x in self.held and x.slope == 0 for x in (a, b)))
        return not commute and (a in self.held or b in self.held)

    def can_check(self, a: _Stream, b: _Stream) -> bool:
        is_fixed = self.slope(a.handle) == self.slope(b.handle) == 0
        return is_fixed and (a.handle is not b.handle or None not in (a.slope, b.slope))

    def first(self, x: Value) -> Value:
        """An index on the first trip."""
        if x not in self.makers:
            return build.ZERO if x is self.body.params[0] else x
        return build.formula(self.makers[x].info, list(map(self.first, self.makers[x].args)))

    def span(self, x: _Stream) -> tuple[Value, Value]:
        start = self.first(x.base)
        low, high = (start, start + (self.op.args[0] - 1) * (x.slope or 0))[:: 1 if (x.slope or 0) >= 0 else -1]
        return low + min(x.shifts.values()), high + max(x.shifts.values())

    def are_apart(self, a: _Stream, b: _Stream) -> Value:
        differ = build.FALSE if a.handle is b.handle else build.pure("differ", [a.handle, b.handle], "bool")
        if a.slope is None or b.slope is None:
            return differ
        (low, high), (other_low, other_high) = self.span(a), self.span(b)
        return differ | (high < other_low) | (other_high < low)

    def written(self) -> list[Value]:
        checks = [self.are_apart(*pair) for pair in self.pairs or ()]
        return build.branch(
            functools.reduce(operator.and_, checks, self.op.args[0] > 0), self.rewritten, self.as_it_was
        )

    def as_it_was(self) -> list[Value]:
        if not self.pairs:  # so there are no trips
            return [build.ZERO, *self.op.args[1:]]
        return Copier().loop(dataclasses.replace(self.op, info=Trips.DEPENDENT), *self.op.args)

    def rewritten(self) -> list[Value]:
        """An element's sum is carried until the loop meets that element for the last time."""
        count, *first = self.op.args
        turns = self.is_independent and sum(x.slope or 0 for x in self.streams) < 0
        starts = {x: self.first(x.base) + (count - 1) * (x.slope or 0) * int(turns) for x in self.held}
        for x in self.streams if turns else ():
            x.slope = x.slope and -x.slope
        lines = {x: _first_sums(x, starts[x]) for x in self.held}
        moved = {op for x in self.held for op in x.named("add_to", "store")}

        def split(values: list[Value]) -> dict[_Stream, list[Value]]:
            rest = iter(values[len(self.op.args) :])
            return {x: [next(rest) for _ in line] for x, line in lines.items()}

        def step(trip: Value, *carried: Value) -> list[Value]:
            copier, sums = Copier(), split([trip, *carried])
            copier.bind(self.body.params, [count - 1 - trip if turns else trip, *carried[: len(first)]])
            for op in self.body.ops:
                if op not in moved:
                    copier.op(op)
            for x, line in sums.items():
                line += [build.constant(0, x.handle.element)] * bool(x.slope)
                for op in sorted(x.named("add_to"), key=x.delay, reverse=True):  # LLVM needs each made before its use
                    line[x.delay(op)] += copier[op.args[2]]
                if x.slope:
                    _put(x, copier[x.base] + x.last, line.pop(0))
            return [*[copier[x] for x in self.body.yields], *itertools.chain(*sums.values())]

        kind = Trips.INDEPENDENT if self.is_independent else Trips.LIBRARY
        results = build.loop_while(count, [*first, *itertools.chain(*lines.values())], step, kind)
        for x, line in split(results).items():
            for trip, total in enumerate(line):
                _put(x, starts[x] + (count + trip) * (x.slope or 0) + x.last, total)
        return results[: len(self.op.results)]


def _first_sums(x: _Stream, start: Value) -> list[Value]:
    if x.restarts:  # the elements that it starts beside are never cleared
        return [build.load(x.handle, start + trip * (x.slope or 0) + x.last, x.region) for trip in range(x.reach)]
    return [build.constant(0, x.handle.element)] * (x.reach or 1)


def _put(x: _Stream, index: Value, total: Value) -> None:
    build.effect("store" if x.restarts else "add_to", [x.handle, index, total], info=x.region)


def _is_candidate(op: Op) -> bool:
    if op.name != "loop" or op.blocks[0].yields[0] is not build.TRUE:
        return False
    ops = list(walk(op.blocks[0].ops))
    is_plain = all(x.name in ("formula", "load", "store", "add_to", "get", "if") for x in ops)
    return is_plain and any(x.name == "add_to" and isinstance(x.info, tuple) for x in ops)


def _rewrite(block: Block) -> None:
    for op in list(block.ops):
        for inner in op.blocks:
            _rewrite(inner)
        if _is_candidate(op) and (loop := _Loop(op)).pairs is not None and (loop.held or loop.is_independent):
            with build.writing() as new, build.loosely():
                results = loop.written()
            new.ops += [Op("copy", [source], [x]) for x, source in zip(op.results, results, strict=True)]
            block.ops[block.ops.index(op) : block.ops.index(op) + 1] = new.ops


def vectorised(routine: Block) -> Block:
    _rewrite(routine)
    return simplified(routine)
