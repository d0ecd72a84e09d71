"""A key as templates see it: a signature, and inputs. `runtime.native.templates.describe` reads keys in the same way.

Input 0 is the key. Then each int is an input, and each word of a `bytes`. So is each layout, followed by its extents
and its strides. Tuples are opened, and all else is in the signature.
"""

from array import array
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.core.forms import Words
from numbagrad.core.graph import Needs
from numbagrad.core.layout import Layout, SymbolicLayout, layout_of
from numbagrad.runtime.abi import WORD
from numbagrad.runtime.instructions import LIMIT
from numbagrad.symbols import Symbol, Tape, evaluator, hint, symbol_for


def signature_of(values: Sequence[object], needs: Needs = ()) -> tuple[object, ...]:
    """`needs` tells which of the first values are the layouts of operands that need a gradient."""
    parts: list[object] = []
    for position, value in enumerate(values):
        parts += [True] * (position < len(needs) and needs[position])
        if type(value) is int:
            parts.append(Layout)  # a mark that no setting is
        elif type(value) is Layout:
            parts += value.dtype, -2 - value.ndim
        elif type(value) is bytes:
            parts += bytes, -2 - len(value) // WORD
        elif isinstance(value, tuple):
            parts += type(value), -2 - len(value), *signature_of(value)
        else:
            parts.append(value)
    return tuple(parts)


class Inputs:
    """Turns a key's values, in order, into symbols of a new tape, which must be recording."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self.key = tape, object()  # the second stands for the key itself
        self.given: dict[int, int] = {id(self.key): tape.next_input()}  # by id: each object that is an input

    def symbolic(self, value: Any) -> Any:
        cls = type(value)
        if cls is int:
            return self.number(value)
        if cls is bytes:
            if len(value) % WORD:
                raise TypeError("the bytes in a key must be whole words")
            return Words([self.number(word) for word in array("q", value)])
        if cls is Layout:
            return self._layout(value)
        if isinstance(value, tuple):
            if hasattr(value, "__dict__"):
                raise TypeError(f"a {cls.__name__} has attributes beside its items")
            return tuple.__new__(cls, list(map(self.symbolic, value)))
        return value

    def number(self, value: int, least: int = -LIMIT) -> Any:
        """The next input."""
        return symbol_for(self.tape, value, least)

    def _layout(self, layout: Layout) -> Layout:
        number = self.tape.next_input()
        shape, strides = (tuple([self.number(n, 0) for n in part]) for part in (layout.shape, layout.strides))
        made = layout_of(shape, layout.dtype, strides)
        if type(made) is SymbolicLayout:
            self.given.setdefault(id(made), number)
            self.tape.memo.setdefault("inputs", []).append(made)
        return made


def evaluator_for(tape: Tape, key: Sequence[object]) -> Callable[[Symbol], Any]:
    """Gives the value of each of a tape's symbols for another key."""
    with Tape().recording() as other:
        Inputs(other).symbolic(tuple(key))
    return evaluator(tape, list(map(hint, other.inputs)))
