"""What a tape's symbols stand for at other inputs, worked out in Python."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.runtime.instructions import Op
from numbagrad.symbols.numbers import FLOAT_OPS, Symbol, apply, float_from_bits, greater, lesser
from numbagrad.symbols.polynomials import Polynomial
from numbagrad.symbols.tape import Tape


def evaluator(tape: Tape, inputs: Sequence[Any]) -> Callable[[Symbol], Any]:
    """Gives the value of each of a tape's symbols for other inputs, which may be symbols of another tape."""

    @functools.cache
    def of_atom(number: int) -> Any:
        op, a, b, function = tape.atoms[number]
        if op is Op.INPUT:
            return inputs[a]
        if op is Op.RAW_INPUT or op is Op.CONSTANT:
            return float_from_bits(a if op is Op.CONSTANT else inputs[a])
        if function:
            return apply(function, *map(of_term, (a, b) if op is Op.APPLY_TWO else (a,)))
        return _MEANINGS[op](of_term(a), of_term(b))

    def of_term(term: Polynomial) -> Any:
        products = [math.prod(map(of_atom, monomial), start=coefficient) for monomial, coefficient in term]
        return functools.reduce(operator.add, products) if products else 0

    return lambda symbol: of_term(symbol.term)


_MEANINGS: dict[Op, Callable[[Any, Any], Any]] = {op: function for function, op in FLOAT_OPS.items()}
_MEANINGS |= {Op.QUOTIENT: operator.floordiv, Op.REMAINDER: operator.mod, Op.LESSER: lesser, Op.GREATER: greater}
_MEANINGS |= {Op.TO_FLOAT: lambda a, _: a * 1.0, Op.FLOOR: lambda a, _: math.floor(a)}
