"""Long loops run in segments, whose tapes are thrown away and made again when the reverse sweep comes to them.

A segment that may be run again starts with a snapshot of what it reads and something later overwrites. Each segment
is as long as makes its tape as large as all the snapshots so far. So both grow as the square root of the trips,
whose number need not be known. The lengths follow from the bytes that earlier segments took.
"""

from collections.abc import Callable, Sequence

from numbagrad.custom.programs import build
from numbagrad.custom.programs.analysis import Memory
from numbagrad.custom.programs.build import Value, branch, constant, effect
from numbagrad.custom.programs.code import Block, Op, contains, free_values, walk

RETAINED = 16 << 20  # a loop keeps this many bytes before it starts to throw any away
SEGMENT = 512 << 10  # the least that a segment may take
FIRST_TRIPS = 4096  # of a loop whose trips each take a few words
GROWTH = 8


def is_time_loop(op: Op) -> bool:
    """Whether it steps some arrays on, where another kind of loop would visit their elements."""
    (body,) = op.blocks
    if not contains(body.ops, "loop"):
        return False
    moving = set(body.params)
    for inner in walk(body.ops):
        if inner.name == "allocate" or (not inner.blocks and not moving.isdisjoint(inner.args)):
            moving.update(inner.results)
    stores = [x for x in walk(body.ops) if x.name in ("store", "add_to") and moving.isdisjoint(x.args[:2])]
    return bool(stores) or any(x.is_handle for x in body.params)


def peek(field: str) -> Value:
    return effect("peek", dtypes=["int64"], info=field)[0]


def release(mark: Value, values: Sequence[Value] = ()) -> None:
    """Free the blocks that were made since the mark, but for any among the values."""
    effect("release", [mark, *[x for x in values if x.is_handle]])


def _used() -> Value:
    return peek("held") + peek("position")


def _define(values: Sequence[Value], sources: Sequence[Value]) -> list[Op]:
    return [Op("copy", [source], [x]) for x, source in zip(values, sources, strict=True)]


def _add(ops: Sequence[Op]) -> None:
    build.writer().blocks[-1].ops += ops


def _drop(mark: Value, position: Value, spared: Sequence[Value]) -> list[Value]:
    release(mark, spared)
    return effect("rewind", [position])


class _Segments:
    """The loop `op` of the reverse sweep, and the one that it undoes, each made to run one segment."""

    def __init__(self, op: Op, memory: Memory, record: Callable[[], tuple[list[Op], list[Op]]]) -> None:
        assert op.mirror
        self.op, self.loop, self.record = op, op.mirror, record
        (self.body,) = self.loop.blocks
        changing = memory.changing(self.body.ops)
        self.outer = [x for x in free_values(self.body) if x.is_handle and memory.region(x) in changing]
        self.carried = [i for i, x in enumerate(self.body.params[1:]) if x.is_handle and memory.region(x) in changing]
        self.draws = contains(self.body.ops, "foreign")

    def forward(self) -> Block:
        """Write the loop over segments, which gives the results of the original one."""
        loop, is_plain = self.loop, not contains(self.body.ops, "loop", "allocate", "foreign")
        (self.count, *first), results = loop.args, loop.results
        self.generators = effect("generators", dtypes=["*int64"] * 2) if self.draws else []
        self.base = _used()
        first = [build.ZERO, constant(FIRST_TRIPS if is_plain else 1), *first]
        with build.inside(build.loop_body([x.dtype for x in first])) as body:
            body.yields = self.segment(*body.params[1:])
        self.segments, trips, _, *last = build.close_loop(build.where(self.count > 0, build.ENDLESS, 0), first, body)
        _add(_define(results, [trips, *last]))
        return body

    def segment(self, start: Value, length: Value, *carried: Value) -> list[Value]:
        self.floor = peek("top")
        may_drop = _used() - self.base > RETAINED
        self.state = [*self.outer, *[carried[i] for i in self.carried], *self.generators]
        self.snapshot = branch(
            may_drop,
            lambda: [effect("duplicate", [x], [x.dtype])[0] for x in self.state],
            lambda: [constant(0, x.dtype) for x in self.state],
        )
        mark, position, before = peek("top"), peek("position"), _used()
        goes_on = self.run(start, build.smaller(length, self.count - start), carried)
        more = goes_on & (start + self.trips < self.count)
        each = build.larger((_used() - before) / self.trips, 1)
        self.dropped = may_drop & more
        branch(self.dropped, lambda: _drop(mark, position, self.last), list)
        fitting = build.larger(_used() - self.base - RETAINED, SEGMENT) / each
        return [more, start + self.trips, build.larger(build.smaller(fitting, length * GROWTH), 1), *self.last]

    def run(self, start: Value, length: Value, carried: Sequence[Value]) -> Value:
        """Write the original loop, for one segment's trips. Gives whether it would go on."""
        loop, body, (undoing,) = self.loop, self.body, self.op.blocks
        index, go_on = body.params[0], body.yields[0]
        body.params[0] = Value("int64")
        with build.writing() as offset:
            _add(_define([index], [start + body.params[0]]))
        for block in (body, undoing):
            block.ops[:0] = offset.ops
        body.params.append(Value("bool"))
        body.yields.append(go_on)
        loop.args, loop.results = [length, *carried, build.TRUE], [Value(x.dtype) for x in body.params]
        self.trips = self.op.args[0] = length if go_on is build.TRUE else loop.results[0]
        self.running, self.undoing = self.record()
        _add(self.running)
        self.last = [Value(x.dtype) for x in carried]  # a second run defines the loop's own results again
        _add(_define(self.last, loop.results[1:-1]))
        return build.TRUE if go_on is build.TRUE else loop.results[-1]

    def reverse(self) -> Block:
        op = self.op
        first, results = op.args[1:], op.results[1:]
        with build.inside(build.loop_body([x.dtype for x in first])) as body:
            (trips,) = branch(self.dropped, self.run_again, lambda: [self.trips])
            _add(_define([self.trips], [trips]))
            op.args[1:], op.results = body.params[1:], [Value(x.dtype) for x in op.results]
            _add(self.undoing)
            release(self.floor)
            body.yields = [build.TRUE, *op.results[1:]]
        _add(_define(results, build.close_loop(self.segments, first, body)[1:]))
        return body

    def run_again(self) -> list[Value]:
        for block, copy in zip(self.state, self.snapshot, strict=True):
            effect("overwrite", [block, copy])
        _add(self.running)
        for old, new in zip(self.last, self.loop.results[1:], strict=False):
            if old.is_handle:  # the later segments have left their adjoints with the first run's block
                effect("move_shadow", [old, new])
        return [self.trips]


def in_segments(
    forward: Block, reverse: Block, op: Op, memory: Memory, record: Callable[[], tuple[list[Op], list[Op]]]
) -> tuple[Block, Block]:
    """Put loops over segments in the place of `op` and its mirror, and give their bodies.

    `record` has the two keep and use their tape, and gives the ops that run each.
    """
    segments, bodies = _Segments(op, memory, record), []
    for block, old, write in ((forward, op.mirror, segments.forward), (reverse, op, segments.reverse)):
        with build.writing() as new:
            bodies.append(write())
        block.ops = [part for x in block.ops for part in (new.ops if x is old else [x])]
    return bodies[0], bodies[1]
