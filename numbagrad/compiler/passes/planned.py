"""A whole primitive as one step, in a program for any sizes.

A product or a convolution chooses its algorithm by its sizes. Were those choices guards of the program, it would serve
few sizes. So the program relies only on what the primitive leaves behind, and the choice is made when it is lowered.
"""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

from numbagrad.core.graph import Needs
from numbagrad.core.layout import Layout
from numbagrad.core.plans.plan import Operand, Plan
from numbagrad.core.plans.primitive import Primitive
from numbagrad.core.plans.steps import Allocate, Change, Launch, Ref, Scalar


class OtherOutcome(TypeError):
    """At these sizes a primitive does not leave what the rest of the program expects."""


class Outcome(NamedTuple):
    """What later steps can tell of a plan. Its buffers are numbered as they first appear here, after the operands."""

    refs: tuple[Operand, ...]  # the results, and then what is saved
    buffers: tuple[Layout, ...]
    written: tuple[int, ...]
    facts: object  # of its rule


def outcome_of(plan: Plan) -> tuple[Outcome, list[int]]:
    """With the plan's own slot for each of those buffers."""
    refs, count = (*plan.results, *(plan.saved if plan.derivative else ())), len(plan.operands)
    slots = list(dict.fromkeys(ref.slot for ref in refs if ref and ref.slot >= count))
    refs = tuple([x._replace(slot=count + slots.index(x.slot)) if x and x.slot >= count else x for x in refs])
    facts = plan.derivative and (plan.facts, getattr(plan.derivative.rule, "__self__", None))
    return Outcome(
        refs, tuple([plan.buffers[slot - count] for slot in slots]), tuple(sorted(plan.written)), facts
    ), slots


@dataclasses.dataclass(frozen=True, slots=True)
class Planned:
    primitive: Primitive
    operands: tuple[Operand, ...]
    needs: Needs
    settings: tuple[object, ...]
    outcome: Outcome
    buffers: tuple[Ref, ...]  # where those of the outcome are
    raises: bool
    name: str

    @classmethod
    def of(cls, plan: Plan, raises: bool) -> Planned:
        outcome, slots = outcome_of(plan)
        buffers = tuple([Ref(slot, 0, layout) for slot, layout in zip(slots, outcome.buffers, strict=True)])
        assert plan.primitive
        return cls(plan.primitive, tuple(plan.operands), plan.needs, plan.settings, outcome, buffers, raises, plan.name)

    @property
    def reads(self) -> tuple[Ref | Scalar, ...]:
        return tuple(filter(None, self.operands))

    @property
    def writes(self) -> tuple[Ref, ...]:
        return *self.buffers, *[x for i in self.outcome.written if isinstance(x := self.operands[i], Ref)]

    def rebind(self, change: Change) -> Planned:
        operands = tuple([x and change(x) for x in self.operands])
        return dataclasses.replace(self, operands=operands, buffers=tuple(map(change, self.buffers)))

    def lower(self, allocate: Allocate) -> list[Launch]:
        own = [
            x and (Ref(i, 0, x.layout) if isinstance(x, Ref) else Scalar(i, x.type))
            for i, x in enumerate(self.operands)
        ]
        plan = self.primitive.plan(own, self.needs, self.settings, lowered=False)
        outcome, slots = outcome_of(plan)
        if outcome != self.outcome:
            raise OtherOutcome(f"{self.name} has another outcome at these sizes")
        places: list[Any] = [*self.operands]
        for slot, layout in enumerate(plan.buffers, len(own)):
            places.append(self.buffers[slots.index(slot)] if slot in slots else allocate(layout))

        def moved(ref: Any) -> Any:
            place = places[ref.slot]
            return Ref(place.slot, place.offset + ref.offset, ref.layout) if type(ref) is Ref else place

        launches = [launch for step in plan.steps for launch in step.rebind(moved).lower(allocate)]
        if not self.raises and any(launch.error for launch in launches):
            raise OtherOutcome(f"{self.name} can raise at these sizes")
        return launches
