"""Drop the steps, and the stores of loops, whose results nothing reads."""

from numbagrad.codegen import loops
from numbagrad.compiler.passes.draft import Draft, can_raise, slots_of
from numbagrad.core.plans.loop import Loop, Store, loop_of
from numbagrad.core.plans.steps import Ref, Step


def drop_dead(draft: Draft) -> list[Step]:
    read: set[int] = set()

    def matters(target: Ref) -> bool:
        return target.slot in read or target.slot not in draft.temporaries

    kept = []
    for step in reversed(draft.steps):
        if not all(map(matters, step.writes)):
            if not any(map(matters, step.writes)) and not can_raise(step):
                continue
            if isinstance(step, Loop):
                step = _with_only(step, [store for store in step.stores if matters(store.target)])
        read |= slots_of(step.reads)
        kept.append(step)
    return kept[::-1]


def _with_only(loop: Loop, stores: list[Store]) -> Loop:
    """The loop as it is, if the other stores hold checks that these do not."""
    before, after = (set(loops.checks(tuple([store.value for store in part]))) for part in (loop.stores, stores))
    return loop_of(loop.name, loop.shape, loop.inputs, stores) if before == after else loop
