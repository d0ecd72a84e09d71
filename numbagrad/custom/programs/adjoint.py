"""Reverse mode: the sweep that undoes a program's ops, last first.

It names the forward sweep's values freely, even those of a loop's trip that is long over. `tape.py` then makes good.
Each active block of memory has a shadow, which holds the adjoints of its present contents. A store takes its element's
adjoint and clears it, so overwrites and aliases need no analysis to be right.
"""

from collections.abc import Sequence

from numbagrad.custom.programs import build, rules
from numbagrad.custom.programs.analysis import Activity
from numbagrad.custom.programs.build import Value
from numbagrad.custom.programs.code import Block, Op, free_values
from numbagrad.custom.programs.rules import Slope


def shadow(handle: Value) -> Value:
    return build.pure("shadow", [handle], handle.dtype)


class Sweep:
    """The adjoints of one block's numbers, so far."""

    def __init__(self, active: Activity) -> None:
        self.active = active
        self.adjoints: dict[Value, Slope] = {}

    def add(self, x: Value, slope: Slope | None) -> None:
        if slope and x in self.active and slope.value.constant != 0:
            self.adjoints[x] = slope.plus(self.adjoints.get(x))

    def total(self, x: Value) -> Value:
        return self.adjoints[x].settled() if x in self.adjoints else build.constant(0, x.dtype)

    def numbers(self, values: Sequence[Value]) -> list[Value]:
        return [x for x in values if x.is_float and x in self.active]

    def undo(self, ops: Sequence[Op]) -> None:
        for op in reversed(ops):
            if op.blocks:
                (self.branch if op.name == "if" else self.loop)(op)
            elif op.name in ("store", "add_to"):
                self.store(op)
            elif op.name == "foreign" and op.info.rules and (y := op.results[0]) in self.active:
                shadows = {i: shadow(x) for i, x in enumerate(op.args) if x in self.active}
                op.info.rules.add_gradients(op.args, op.results, shadow(y) if y.is_handle else self.total(y), shadows)
            for result in op.results if not op.blocks else ():
                if result in self.adjoints:
                    self.definition(op, self.adjoints[result])
                elif result.is_handle and result in self.active and op.name != "copy":
                    build.effect("drop_shadow", [result])

    def definition(self, op: Op, slope: Slope) -> None:
        if op.name == "load":
            build.effect("add_to", [shadow(op.args[0]), op.args[1], slope.settled()], info=("shadow", op.info))
        elif op.name == "copy":
            self.add(op.args[0], slope)
        elif op.name == "formula":
            for position, x in enumerate(op.args):
                if x in self.active:
                    self.add(x, rules.through(op, position, [*op.args, *op.results], slope, x.dtype))

    def store(self, op: Op) -> None:
        handle, index, value = op.args
        if handle in self.active:
            self.add(value, Slope.of(build.load(shadow(handle), index, ("shadow", op.info))))
            if op.name == "store":
                build.effect("store", [shadow(handle), index, build.constant(0, value.dtype)], info=("shadow", op.info))

    def inner(self, block: Block, seeds: Sequence[tuple[Value, Value]]) -> "Sweep":
        sweep = Sweep(self.active)
        for x, seed in seeds:
            sweep.add(x, Slope.of(seed))
        sweep.undo(block.ops)
        return sweep

    def branch(self, op: Op) -> None:
        outer = self.numbers(free_values(*op.blocks))
        seeds = {i: self.total(x) for i, x in enumerate(op.results) if x in self.adjoints}
        arms = Block(), Block()
        for arm, forward in zip(arms, op.blocks, strict=True):
            with build.inside(arm):
                sweep = self.inner(forward, [(forward.yields[i], seed) for i, seed in seeds.items()])
                arm.yields = list(map(sweep.total, outer))
        choice = build.Choice(op.args[0], *arms)
        choice.op.mirror = op
        for x, part in zip(outer, choice.close([choice.between(a, b) for a, b in choice.offered]), strict=True):
            self.add(x, Slope.of(part))

    def loop(self, op: Op) -> None:
        (body,) = op.blocks
        carried = [i for i, x in enumerate(body.params) if x.is_float and x in self.active]
        outer = self.numbers(free_values(body))
        first = [self.total(op.results[i]) for i in carried] + list(map(self.total, outer))
        with build.inside(build.loop_body([x.dtype for x in first])) as undoing:
            seeds, sums = undoing.params[1 : len(carried) + 1], undoing.params[len(carried) + 1 :]
            sweep = self.inner(body, [(body.yields[i], seed) for i, seed in zip(carried, seeds, strict=True)])
            undoing.yields = [build.TRUE, *[sweep.total(body.params[i]) for i in carried]]
            for x, so_far in zip(outer, sums, strict=True):
                undoing.yields.append(so_far + sweep.total(x) if x in sweep.adjoints else so_far)
        trips = op.args[0] if body.yields[0] is build.TRUE else op.results[0]
        _, *last = build.close_loop(trips, first, undoing)
        build.writer().blocks[-1].ops[-1].mirror = op
        for x, total in zip(outer, last[len(carried) :], strict=True):
            self.adjoints.pop(x, None)
            self.add(x, Slope.of(total))
        for i, total in zip(carried, last, strict=False):
            self.add(op.args[i], Slope.of(total))
