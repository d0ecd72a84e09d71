"""A program: recorded steps, optimised, as one plan that the runtime replays in a single native call."""

from collections.abc import Mapping, Sequence
from typing import Any

from numbagrad.compiler.passes.buffers import Arena, place_buffers
from numbagrad.compiler.passes.chain import chain_products
from numbagrad.compiler.passes.dead import drop_dead
from numbagrad.compiler.passes.draft import Draft
from numbagrad.compiler.passes.fusion import Symbols
from numbagrad.compiler.passes.inline import inline_values
from numbagrad.compiler.passes.merge import merge_loops
from numbagrad.compiler.passes.repeats import share_repeats
from numbagrad.core import dtypes
from numbagrad.core.graph import Needs
from numbagrad.core.layout import Layout, layout_of
from numbagrad.core.plan import Plan
from numbagrad.core.steps import Launch, Ref, Scalar, Step


def fuse_loops(draft: Draft) -> list[Step]:
    symbols, values = Symbols(), draft.assigned_once()
    steps = [part for step in draft.steps for part in symbols.opened(step, values)]
    return list(map(symbols.closed, merge_loops(draft, inline_values(draft, steps, symbols), symbols)))


PASSES = (drop_dead, share_repeats, fuse_loops, drop_dead, chain_products)


def optimised(steps: Sequence[Step], buffers: Mapping[int, Layout], operands: set[int], outputs: set[int]) -> Draft:
    temporaries = {slot: layout for slot, layout in buffers.items() if slot not in outputs and slot not in operands}
    draft = Draft(list(steps), temporaries, operands)
    for improve in PASSES:
        draft = draft._replace(steps=improve(draft))
    return draft


class Program(Plan):
    """Refs are given in the recording's slots. The first operand is None, as a write to it would be an in-place op."""

    def __init__(
        self,
        name: str,
        draft: Draft,
        operands: Sequence[Ref | Scalar],
        outputs: Mapping[int, Layout],
        needs: Needs = (),
    ) -> None:
        self._slots = {operand.slot: slot for slot, operand in enumerate(operands, 1)}
        super().__init__(name, [None, *map(self.own, operands)], (False, *(needs or [False] * len(operands))))
        self._slots |= {slot: self.allocate(layout).slot for slot, layout in outputs.items()}
        arena = Arena(len(self.operands) + len(self.buffers))
        self.steps, self._launches = place_buffers(draft, self._slots, arena)
        self.arena_bytes = self.allocate(layout_of((arena.size,), dtypes.uint8)).numel

    def own(self, ref: Any) -> Any:
        """A Ref or Scalar of the recording, in this plan's slots."""
        return ref._replace(slot=self._slots[ref.slot])

    def lower(self) -> list[Launch]:
        return self._launches
