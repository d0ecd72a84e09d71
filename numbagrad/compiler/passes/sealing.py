"""A recorded formula as one node, whatever its size, so that fusing it costs no more than fusing an addition."""

from collections.abc import Sequence

from numbagrad.core.plans.loop import renumbered
from numbagrad.ir.expr import Expr, node, substitute, variables, walk


class Seals:
    def __init__(self) -> None:
        self._formulas: dict[int, tuple[Expr, list[Expr]]] = {}  # by id, with their variables
        self._opened: dict[Expr, Expr] = {}

    def sealed(self, value: Expr, inputs: Sequence[Expr]) -> Expr:
        """`value`, with variable i standing for `inputs[i]`."""
        used, (formula,) = renumbered((value,))
        if formula.op == "input":
            return inputs[used[0]]
        if id(formula) not in self._formulas:
            self._formulas[id(formula)] = formula, variables([formula])
        return node("sealed", value.dtype, *[inputs[i] for i in used], value=id(formula))

    def opened(self, values: Sequence[Expr]) -> list[Expr]:
        """Written out in full. The groups of an unrolled loop are equal, so only the first of them costs anything."""
        done = self._opened
        for expr in walk(values, lambda expr: () if expr in done else expr.args):
            if expr not in done:
                args = [done[arg] for arg in expr.args]
                if expr.op == "sealed":
                    formula, inputs = self._formulas[expr.value]
                    (done[expr],) = substitute([formula], dict(zip(inputs, args, strict=True)))
                else:
                    done[expr] = node(expr.op, expr.dtype, *args, value=expr.value)
        return [done[value] for value in values]
