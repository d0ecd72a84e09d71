"""The plans that a recording has run, at a few dozen bytes each. Their steps are renumbered only when needed."""

from __future__ import annotations

import dataclasses
from array import array
from collections.abc import Iterator, MutableSequence, Sequence
from typing import Any

from numbagrad import symbols
from numbagrad.compiler.passes.draft import can_raise
from numbagrad.core.layout import Layout
from numbagrad.core.plans import table
from numbagrad.core.plans.loop import copy_loop
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.steps import Ref, Scalar, Step


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Recipe:
    """What all the runs of one plan share. Its steps are in the plan's own slots."""

    steps: Sequence[Step]
    operands: int
    buffers: int
    is_small: bool  # whether one thread would run it, and it cannot raise
    is_plain: bool  # whether also it writes no operand, and hands out only its results, which are new

    @classmethod
    def of(cls, plan: Plan) -> Recipe:
        count, is_fixed = len(plan.operands), symbols.current() is None
        is_small = (
            is_fixed and not any(map(can_raise, plan.steps)) and all(table.parts_of(x) == 1 for x in plan.launches)
        )
        is_new = (
            bool(plan.steps and plan.results) and not plan.written and all(ref.slot >= count for ref in plan.results)
        )
        hides_none = all(x is None or x in plan.operands or x in plan.results for x in plan.saved) and not plan.pinned
        steps = [plan.deferred] if plan.deferred else plan.steps
        return cls(steps, count, len(plan.buffers), is_small, is_small and is_new and hides_none)

    @classmethod
    def of_copy(cls, layout: Layout) -> Recipe:
        return cls([copy_loop(Ref(1, 0, layout), Ref(0, 0, layout))], 1, 1, False, False)


class Runs:
    def __init__(self) -> None:
        self.recipes: list[Recipe] = []
        self.starts = array("q")  # of each run's words
        self.words: MutableSequence[int] = array("q")  # each operand's slot and offset
        self.buffers = array("q")  # each run's first. The others follow it

    def __len__(self) -> int:
        return len(self.recipes)

    def append(self, recipe: Recipe, places: Sequence[Ref | Scalar | None], first_buffer: int) -> None:
        if symbols.current() and type(self.words) is not list:  # which can hold symbols
            self.words = list(self.words)
        self.recipes.append(recipe)
        self.starts.append(len(self.words))
        self.buffers.append(first_buffer)
        for place in places:
            self.words.extend((place.slot if place else -1, place.offset if isinstance(place, Ref) else 0))

    def steps(self, start: int, stop: int) -> Iterator[Step]:
        """Those of a range of runs, in the recording's slots."""
        for i in range(start, stop):
            recipe, at, first = self.recipes[i], self.starts[i], self.buffers[i]

            def moved(ref: Any, count: int = recipe.operands, at: int = at, first: int = first) -> Any:
                if ref.slot >= count:
                    return Ref(first + ref.slot - count, ref.offset, ref.layout)
                slot, offset = self.words[at + 2 * ref.slot], self.words[at + 2 * ref.slot + 1]
                return Ref(slot, offset + ref.offset, ref.layout) if type(ref) is Ref else Scalar(slot, ref.type)

            yield from [step.rebind(moved) for step in recipe.steps]
