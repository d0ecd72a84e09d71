"""Compute each value once. A random draw writes its generator, so it is never taken for a repeat."""

import collections
from typing import Any

from numbagrad.compiler.passes.draft import Draft, slots_of
from numbagrad.core.plans.loop import Loop
from numbagrad.core.plans.product import Product
from numbagrad.core.plans.steps import Call, Ref, Step


def share_repeats(draft: Draft) -> list[Step]:
    values = draft.assigned_once()
    versions: collections.Counter[int] = collections.Counter()
    first: dict[Step, Step] = {}
    replaced: dict[int, int] = {}
    kept = []
    for step in draft.steps:
        if not replaced.keys().isdisjoint(slots_of(step.reads)):
            step = step.rebind(lambda ref: ref._replace(slot=replaced.get(ref.slot, ref.slot)))
        written = [ref.slot for ref in step.writes]
        if isinstance(step, Loop | Product | Call) and written and values.issuperset(written):
            earlier = first.setdefault(_meaning(step, written, versions, draft), step)
            if earlier is not step:
                replaced.update(zip(written, [ref.slot for ref in earlier.writes], strict=True))
                continue
        versions.update(written)
        kept.append(step)
    return kept


def _meaning(step: Step, written: list[int], versions: collections.Counter[int], draft: Draft) -> Step:
    """The step in terms of the contents that it reads, with no regard for where it writes."""

    def describe(ref: Any) -> Any:
        if isinstance(ref, Ref) and ref.slot in written:
            return written.index(ref.slot), draft.temporaries[ref.slot], ref.offset, ref.layout
        return ref, versions[ref.slot]

    return step.rebind(describe)
