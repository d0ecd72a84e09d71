"""A convolution as one step, which `compile` plans again once it has chosen how its images lie in memory."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable

from numbagrad.core.layout import Layout
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.steps import Allocate, Change, Launch, Ref, Step


class _Part(Plan):
    """A plan whose steps go into another, from which it takes its buffers."""

    def __init__(self, name: str, allocate: Allocate) -> None:
        super().__init__(name, (), ())
        self._allocate = allocate

    def allocate(self, layout: Layout) -> Ref:
        return self._allocate(layout)


@dataclasses.dataclass(frozen=True, slots=True)
class Deferred:
    """What `planner(plan, settings, source, *others, out)` adds, with `source` and `out` contiguous or channels-last.

    Those two must be in the same order, unless the step `converts` between them at no cost.
    """

    planner: Callable[..., None]
    settings: Hashable
    source: Ref
    others: tuple[Ref | None, ...]
    out: Ref
    converts: bool
    name: str

    @property
    def reads(self) -> tuple[Ref, ...]:
        return self.source, *filter(None, self.others)

    @property
    def writes(self) -> tuple[Ref, ...]:
        return (self.out,)

    def rebind(self, change: Change) -> Deferred:
        others = tuple([ref and change(ref) for ref in self.others])
        return dataclasses.replace(self, source=change(self.source), others=others, out=change(self.out))

    def steps(self, allocate: Allocate) -> list[Step]:
        self.planner(part := _Part(self.name, allocate), self.settings, self.source, *self.others, self.out)
        return part.steps

    def lower(self, allocate: Allocate) -> list[Launch]:
        return [launch for step in self.steps(allocate) for launch in step.lower(allocate)]
