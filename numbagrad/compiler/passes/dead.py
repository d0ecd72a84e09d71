"""Drop the steps, and the stores of loops, whose results nothing reads."""

from numbagrad.compiler.passes.draft import Draft, can_raise, slots_of
from numbagrad.core.loop import Loop, loop_of
from numbagrad.core.steps import Ref, Step


def drop_dead(draft: Draft) -> list[Step]:
    read: set[int] = set()

    def matters(target: Ref) -> bool:
        return target.slot in read or target.slot not in draft.temporaries

    kept = []
    for step in reversed(draft.steps):
        if not all(map(matters, step.writes)) and not can_raise(step):
            if not any(map(matters, step.writes)):
                continue
            if isinstance(step, Loop):
                stores = [store for store in step.stores if matters(store.target)]
                step = loop_of(step.name, step.shape, step.inputs, stores)
        read |= slots_of(step.reads)
        kept.append(step)
    return kept[::-1]
