"""Copying a program, which simplifies it, and taking out what nothing needs."""

import math
from collections.abc import Mapping, Sequence

from numbagrad.custom.programs import build
from numbagrad.custom.programs.build import Value
from numbagrad.custom.programs.code import Block, Op, sources

UNROLLED_TRIPS, UNROLLED_OPS = 8, 300
_PURE = {"shadow", "size", "hidden", "differ"}
_HARMLESS = _PURE | {"formula", "copy", "load", "allocate", "get", "peek", "if", "loop"}


class Copier:
    """Writes each op again. A value may be defined twice, and then means its latest definition in scope."""

    def __init__(self, unrolls: bool = False) -> None:
        self.unrolls = unrolls
        self.values: dict[Value, Value] = {}

    def __getitem__(self, x: Value) -> Value:
        return self.values.get(x, x)

    def parts(self, values: Sequence[Value], like: Sequence[Value]) -> list[Value]:
        """The copies of values that are to become `like`. A subclass may have several for one."""
        return [self[x] for x in values]

    def bind(self, values: Sequence[Value], parts: Sequence[Value]) -> None:
        self.values |= zip(values, parts, strict=True)

    def block(self, block: Block, like: Sequence[Value], params: Sequence[Value] = ()) -> list[Value]:
        outer, self.values = self.values, dict(self.values)
        self.bind(block.params, params)
        for op in block.ops:
            self.op(op)
        yields = self.parts(block.yields, like)
        self.values = outer
        return yields

    def op(self, op: Op) -> None:
        if op.name == "if":
            then, otherwise = op.blocks
            arms = lambda: self.block(then, op.results), lambda: self.block(otherwise, op.results)
            self.bind(op.results, build.branch(self[op.args[0]], *arms))
        elif op.name == "loop":
            self.bind(op.results, self.loop(op, *self.parts(op.args, op.blocks[0].params)))
        else:
            with build.loosely(op.loose):
                self.simple(op)

    def loop(self, op: Op, count: Value, *carried: Value) -> list[Value]:
        """A short loop is written out. Then the loop around it may be vectorised, and its indices are plain to see."""
        (body,) = op.blocks
        is_short = count.constant is not None and count.constant <= UNROLLED_TRIPS and body.yields[0] is build.TRUE
        if not (self.unrolls and is_short and _written_out(body) * count.constant <= UNROLLED_OPS):
            return build.loop_while(count, carried, lambda *params: self.block(body, body.params, params), op.info)
        for trip in range(count.constant):
            _, *carried = self.block(body, body.params, [build.constant(trip), *carried])  # type: ignore[assignment]
        return [count, *carried]

    def simple(self, op: Op) -> None:
        args = [self[x] for x in op.args]
        match op.name:
            case "copy":
                results = args
            case "formula":
                results = [build.formula(op.info, args)]
            case name if name in _PURE:
                results = [build.pure(op.name, args, op.results[0].dtype)]
            case "load":
                results = [build.load(args[0], args[1], op.info)]
            case "allocate":
                results = [build.allocate(args[0], op.results[0].element, op.info)]
            case _:
                results = build.effect(op.name, args, [x.dtype for x in op.results], op.info)
        self.values |= zip(op.results, results, strict=True)


def _written_out(block: Block) -> float:
    """How many ops it has with no loops left."""
    loops = [op for op in block.ops if op.name == "loop"]
    trips = [op.args[0].constant or math.inf for op in loops]
    arms = [arm for op in block.ops if op.name == "if" for arm in op.blocks]
    return (
        len(block.ops)
        + sum(map(_written_out, arms))
        + sum(n * _written_out(op.blocks[0]) for n, op in zip(trips, loops, strict=True))
    )


def simplified(program: Block, unrolls: bool = False) -> Block:
    with build.writing() as copy:
        params = [build.parameter(copy, x.dtype, x.low) for x in program.params]
        copy.yields = Copier(unrolls).block(program, program.yields, params)
    return pruned(copy)


def _needs(block: Block, owner: Op | None, needs: dict[object, list[object]], roots: list[object]) -> None:
    """For each op and value, the ops and values that it cannot do without."""
    for op in block.ops:
        needs[op] = [owner, *(op.args[:1] if op.blocks else op.args)]
        for value in (*op.results, *[param for inner in op.blocks for param in inner.params]):
            needs.setdefault(value, []).append(op)
        for source, target in sources(op):
            needs[target].append(source)
        if op.name == "loop":
            needs[op].append(op.blocks[0].yields[0])
        if op.name not in _HARMLESS and not (op.name == "foreign" and op.info.rules):
            roots.append(op)
        for inner in op.blocks:
            _needs(inner, op, needs, roots)


def pruned(program: Block) -> Block:
    """The program itself, less the ops and the carried values that have no effect."""
    needs: dict[object, list[object]] = {}
    waiting: list[object] = list(program.yields)
    _needs(program, None, needs, waiting)
    live: set[object] = set()
    while waiting:
        if (item := waiting.pop()) not in live:
            live.add(item)
            waiting += needs.get(item, ())
    _keep(program, live)
    return program


def _keep(block: Block, live: set[object]) -> None:
    block.ops = [op for op in block.ops if op in live]
    for op in block.ops:
        if op.name == "if":
            kept, lists = [x in live for x in op.results], [op.results, *[arm.yields for arm in op.blocks]]
        elif op.name == "loop":
            (body,) = op.blocks
            kept, lists = [True, *[x in live for x in body.params[1:]]], [op.args, op.results, body.params, body.yields]
        else:
            continue
        for values in lists:
            values[:] = [x for x, keep in zip(values, kept, strict=True) if keep]
        for inner in op.blocks:
            _keep(inner, live)


def with_constants(program: Block, known: Mapping[int, int]) -> Block:
    """A copy of a program, with its short loops written out, for when some of its parameters have these values."""
    params = [Value(x.dtype) if i in known else x for i, x in enumerate(program.params)]
    fixed = [Op("copy", [build.constant(value)], [program.params[i]]) for i, value in known.items()]
    return simplified(simplified(Block(params, fixed + program.ops, program.yields)), unrolls=True)
