"""Forward mode: a program that computes each active value's tangent beside it."""

from collections.abc import Sequence

from numbagrad.custom.programs import build, rules
from numbagrad.custom.programs.analysis import Activity
from numbagrad.custom.programs.build import Value
from numbagrad.custom.programs.code import Block, Op
from numbagrad.custom.programs.rewriting import Copier, simplified
from numbagrad.custom.programs.rules import Slope


def _zero_like(x: Value) -> Value:
    if not x.is_handle or x.constant is not None:
        return build.constant(0, x.dtype)
    return build.allocate(build.pure("size", [x], "int64"), x.element, zeroed=True)


class _Tangents(Copier):
    """An active block of memory has a twin, which holds its elements' tangents."""

    def __init__(self, active: Activity) -> None:
        super().__init__()
        self.active = active
        self.slopes: dict[Value, Slope] = {}

    def tangent(self, x: Value) -> Value:
        return self.slopes[x].settled() if x in self.slopes else _zero_like(self[x])

    def parts(self, values: Sequence[Value], like: Sequence[Value]) -> list[Value]:
        tangents = [self.tangent(x) for x, target in zip(values, like, strict=True) if target in self.active]
        return super().parts(values, like) + tangents

    def bind(self, values: Sequence[Value], parts: Sequence[Value]) -> None:
        super().bind(values, parts[: len(values)])
        self.slopes |= zip([x for x in values if x in self.active], map(Slope.of, parts[len(values) :]), strict=True)

    def simple(self, op: Op) -> None:
        super().simple(op)
        with build.loosely():
            if op.name in ("store", "add_to") and op.args[0] in self.active:
                handle, index, value = op.args
                build.effect(op.name, [self.tangent(handle), self[index], self.tangent(value)])
            for result in op.results:
                if result in self.active and (slope := self.slope(op, result)):
                    self.slopes[result] = slope

    def slope(self, op: Op, result: Value) -> Slope | None:
        match op.name:
            case "copy":
                return self.slopes.get(op.args[0])
            case "load":
                return Slope.of(build.load(self.tangent(op.args[0]), self[op.args[1]]))
            case "allocate":
                return Slope.of(build.allocate(self[op.args[0]], result.element, op.info))
            case "foreign" if op.info.rules and (moving := {i: x for i, x in enumerate(op.args) if x in self.slopes}):
                args, results = ([self[x] for x in values] for values in (op.args, op.results))
                return Slope.of(op.info.rules.tangent(args, results, {i: self.tangent(x) for i, x in moving.items()}))
            case "foreign":
                return Slope.of(_zero_like(self[result]))
        total, operands = None, [self[x] for x in (*op.args, result)]
        for position, x in enumerate(op.args):
            if x in self.slopes and (part := rules.through(op, position, operands, self.slopes[x], result.dtype)):
                total = part.plus(total)
        return total


def with_tangents(program: Block, positions: Sequence[int]) -> Block:
    """It takes the tangents of these inputs after the inputs, and gives those of the float outputs after them."""
    varied = [program.params[i] for i in positions]
    outputs = [y for y in program.yields if "float" in y.dtype]
    copier = _Tangents(Activity(program, varied, outputs))
    with build.writing() as dual:
        inputs = [build.parameter(dual, x.dtype, x.low) for x in (*program.params, *varied)]
        Copier.bind(copier, program.params, inputs[: len(program.params)])
        given = dict(zip(varied, inputs[len(program.params) :], strict=True))
        copier.slopes = {
            x: Slope.of(given.get(x) or _zero_like(copier[x])) for x in program.params if x in copier.active
        }
        for op in program.ops:
            copier.op(op)
        dual.yields = [*[copier[y] for y in program.yields], *map(copier.tangent, outputs)]
    return simplified(dual)
