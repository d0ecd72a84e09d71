"""Pack a program's temporaries into one block of memory, reusing each one's place as soon as it is dead."""

import bisect
from typing import Any

from numbagrad.compiler.passes.draft import Draft
from numbagrad.core.layout import Layout, broadcast_strides
from numbagrad.core.loop import Loop
from numbagrad.core.steps import Launch, Ref, Step, aligned


class Arena:
    def __init__(self, slot: int) -> None:
        self.slot, self.size = slot, 0
        self._taken: list[tuple[int, int]] = []  # (start, stop), in order

    def take(self, layout: Layout) -> Ref:
        """The tightest gap that is large enough, or else the end."""
        size, end, gaps = aligned(max(layout.span, 1)), 0, []
        for start, stop in self._taken:
            if start - end >= size:
                gaps.append((start - end, end))
            end = stop
        offset = min(gaps)[1] if gaps else end
        bisect.insort(self._taken, (offset, offset + size))
        self.size = max(self.size, offset + size)
        return Ref(self.slot, offset, layout)

    def release(self, offset: int) -> None:
        del self._taken[bisect.bisect_left(self._taken, (offset, 0))]


def place_buffers(draft: Draft, slots: dict[int, int], arena: Arena) -> tuple[list[Step], list[Launch]]:
    """The steps and their launches, with temporaries in the arena and all other slots renumbered by `slots`."""
    last_use = {ref.slot: i for i, step in enumerate(draft.steps) for ref in (*step.reads, *step.writes)}
    offsets: dict[int, int] = {}

    def placed(ref: Any) -> Any:
        if ref.slot in offsets:
            return Ref(arena.slot, offsets[ref.slot] + ref.offset, ref.layout)
        return ref._replace(slot=slots[ref.slot])

    def for_this_step(layout: Layout) -> Ref:
        scratch.append(arena.take(layout))
        return scratch[-1]

    steps, launches = [], []
    for i, step in enumerate(draft.steps):
        used = dict.fromkeys(ref.slot for ref in (*step.reads, *step.writes) if ref.slot in draft.temporaries)
        dying = [slot for slot in used if last_use[slot] == i]
        for slot in (slot for slot in used if slot not in offsets):
            donor = next((old for old in dying if old in offsets and _can_overwrite(step, old, slot, draft)), None)
            if donor is None:
                offsets[slot] = arena.take(draft.temporaries[slot]).offset
            else:
                offsets[slot] = offsets[donor]
                dying.remove(donor)
        scratch: list[Ref] = []
        steps.append(step.rebind(placed))
        launches += steps[-1].lower(for_this_step)
        for offset in [offsets[slot] for slot in dying] + [ref.offset for ref in scratch]:
            arena.release(offset)
    return steps, launches


def _can_overwrite(step: Step, old: int, new: int, draft: Draft) -> bool:
    """Whether a loop reads each element of one buffer only just before it writes that element of another."""
    if not isinstance(step, Loop) or draft.temporaries[old].span != draft.temporaries[new].span:
        return False
    if any(store.target.slot == old or (store.target.slot == new and store.reduction) for store in step.stores):
        return False
    refs = [ref for ref in (*step.reads, *step.writes) if isinstance(ref, Ref) and ref.slot in (old, new)]
    return len({(ref.offset, ref.dtype.itemsize, broadcast_strides(ref.layout, step.shape)) for ref in refs}) == 1
