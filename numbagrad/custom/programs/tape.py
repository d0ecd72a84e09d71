"""Giving each block of the reverse sweep the values of the block that it undoes, by tape or by computing them again.

Those values are defined a second time, at the start of the reverse block.
"""

from collections.abc import Sequence

from numbagrad.custom.programs import build, checkpoints, cuts, rules
from numbagrad.custom.programs.analysis import Memory
from numbagrad.custom.programs.build import Value
from numbagrad.custom.programs.code import Block, Op, Trips, contains, free_values
from numbagrad.ir.expr import BITS

PASSED_OUT = 4  # a branch that keeps no more values than this lets the loop around it keep them, taken or not


def _columns(name: str, values: Sequence[Value], count: Value) -> tuple[list[Op], list[Value]]:
    """The ops that "reserve" or "unwind" whole words of tape for `count` of each value, and each column's address."""
    sizes = [BITS.get(x.dtype, 64) // 8 for x in values]
    with build.writing() as setup:
        (address,) = build.effect(name, [(count * sum(sizes) + 7) & -8], ["int64"])
        columns = [address + count * sum(sizes[:i]) for i in range(len(sizes))]
    return setup.ops, columns


class Taper:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    def supply(self, forward: Block, reverse: Block, loops: int = 0, restarts: int = 0) -> None:
        """See to the branches and loops of `reverse`. It is inside `loops` loops, of which `restarts` are timed."""
        for op in [op for op in reverse.ops if op.mirror]:
            (self.branch if op.name == "if" else self.loop)(forward, reverse, op, loops, restarts)

    def kept(self, forward: Block, reverse: Block) -> list[Value]:
        """The values to keep, widest first. What follows from them is put at the start of `reverse`."""
        makers: dict[Value, Op | None] = dict.fromkeys(forward.params[1:])
        makers |= {result: op for op in forward.ops for result in op.results}

        def operands(x: Value) -> list[Value] | None:
            op = makers[x]
            return [y for y in op.args if y in makers] if op and self.is_repeatable(op) else None

        needed = [x for x in free_values(reverse) if x in makers]
        kept = cuts.cheapest(needed, operands)
        wanted, again = set(needed) - set(kept), []
        for op in reversed(forward.ops):
            if not wanted.isdisjoint(op.results):
                again.append(op)
                wanted |= set(op.args) - set(kept)
        reverse.ops[:0] = again[::-1]
        return sorted(kept, key=lambda x: -BITS.get(x.dtype, 64))

    def is_repeatable(self, op: Op) -> bool:
        if op.name == "formula":
            return rules.is_cheap(op.info)
        return op.name in ("copy", "size", "hidden") or (op.name == "load" and op not in self.memory.unsteady)

    def branch(self, forward: Block, reverse: Block, op: Op, loops: int, restarts: int) -> None:
        assert op.mirror
        pairs = list(zip(op.mirror.blocks, op.blocks, strict=True))
        for arm, undoing in pairs:
            self.supply(arm, undoing, loops, restarts)
        kept = [self.kept(arm, undoing) for arm, undoing in pairs]
        for (arm, undoing), values in zip(pairs, kept, strict=True):
            if loops and sum(map(len, kept)) > PASSED_OUT:
                _push_records(arm, undoing, values)
                continue
            for x in values:
                op.mirror.results.append(result := Value(x.dtype))
                for either, _ in pairs:
                    either.yields.append(x if either is arm else build.constant(0, x.dtype))
                undoing.ops.insert(0, Op("copy", [result], [x]))

    def loop(self, forward: Block, reverse: Block, op: Op, loops: int, restarts: int) -> None:
        assert op.mirror
        (body,), (undoing,) = op.mirror.blocks, op.blocks
        is_timed = op.mirror.info is Trips.USERS and (
            not loops or (restarts < 2 and checkpoints.is_time_loop(op.mirror))
        )
        self.supply(body, undoing, loops + 1, restarts + is_timed)
        kept = self.kept(body, undoing)
        if is_timed and (kept or contains(body.ops, "reserve", "allocate", "foreign")):
            outer, outer_undoing = checkpoints.in_segments(forward, reverse, op, self.memory, lambda: _record(op, kept))
            _push_records(outer, outer_undoing, self.kept(outer, outer_undoing))
            return
        for block, old, new in zip((forward, reverse), (op.mirror, op), _record(op, kept), strict=True):
            block.ops = [part for x in block.ops for part in (new if x is old else [x])]


def _record(op: Op, kept: Sequence[Value]) -> tuple[list[Op], list[Op]]:
    """Have a loop keep these values for the loop `op` that undoes it. Gives the ops that take the place of each."""
    assert op.mirror
    (body,), (undoing,), count = op.mirror.blocks, op.blocks, op.args[0]
    with build.writing() as counting:
        index = count - 1 - undoing.params[0]
    if not kept or body.yields[0] is not build.TRUE or contains(body.ops, "reserve"):
        _push_records(body, undoing, kept)
        before, after = list[Op](), list[Op]()
    else:  # a column for each value, so that both loops can be vectorised
        (before, puts), (after, gets) = _writes(kept, count, body.params[0]), _reads(kept, count, index)
        body.ops, undoing.ops = body.ops + puts, gets + undoing.ops
    undoing.ops[:0] = [*counting.ops, Op("copy", [index], [body.params[0]])]
    return [*before, op.mirror], [*after, op]


def _push_records(forward: Block, reverse: Block, kept: Sequence[Value]) -> None:
    if kept:
        forward.ops += [op for part in _writes(kept, build.ONE, build.ZERO) for op in part]
        reverse.ops[:0] = [op for part in _reads(kept, build.ONE, build.ZERO) for op in part]


def _writes(kept: Sequence[Value], count: Value, index: Value) -> tuple[list[Op], list[Op]]:
    """The ops that make room for `count` of each value, and those that fill in one of each."""
    setup, columns = _columns("reserve", kept, count)
    return setup, [Op("put", [column, index, x], [], ("tape", x)) for column, x in zip(columns, kept, strict=True)]


def _reads(kept: Sequence[Value], count: Value, index: Value) -> tuple[list[Op], list[Op]]:
    setup, columns = _columns("unwind", kept, count)
    return setup, [Op("get", [column, index], [x], ("tape", x)) for column, x in zip(columns, kept, strict=True)]
