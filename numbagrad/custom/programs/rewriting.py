"""Copying a program, which simplifies it, and taking out what nothing needs."""

from collections.abc import Sequence

from numbagrad.custom.programs import build
from numbagrad.custom.programs.build import Value
from numbagrad.custom.programs.code import Block, Op, sources

_PURE = {"shadow", "size", "hidden", "differ"}
_HARMLESS = _PURE | {"formula", "copy", "load", "allocate", "get", "peek", "if", "loop"}


class Copier:
    """Writes each op again. A value may be defined twice, and then means its latest definition in scope."""

    def __init__(self) -> None:
        self.values: dict[Value, list[Value]] = {}

    def __getitem__(self, x: Value) -> Value:
        return self.values[x][0] if x in self.values else x

    def parts(self, values: Sequence[Value], like: Sequence[Value]) -> list[Value]:
        """The copies of values that are to become `like`. A subclass may have several for one."""
        return [self[x] for x in values]

    def bind(self, values: Sequence[Value], parts: Sequence[Value]) -> None:
        self.values |= {x: [part] for x, part in zip(values, parts, strict=True)}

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
            (body,) = op.blocks
            count, *first = self.parts(op.args, body.params)
            results = build.loop_while(count, first, lambda *params: self.block(body, body.params, params), op.info)
            self.bind(op.results, results)
        else:
            with build.loosely(op.loose):
                self.simple(op)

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
        self.values |= {x: [result] for x, result in zip(op.results, results, strict=True)}


def simplified(program: Block) -> Block:
    with build.writing() as copy:
        params = [build.parameter(copy, x.dtype, x.low) for x in program.params]
        copy.yields = Copier().block(program, program.yields, params)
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
        if op.name not in _HARMLESS:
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
