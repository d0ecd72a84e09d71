"""Join loops of one shape into a loop with several stores, so that they share a pass over memory."""

import collections
import math

from numbagrad.codegen import frames
from numbagrad.compiler.passes.draft import Draft, can_raise, slots_of
from numbagrad.compiler.passes.fusion import Fusion, Symbols, is_safe_to_write, pays_to_join, value_in_memory
from numbagrad.core.plans.steps import Step
from numbagrad.ir.expr import substitute
from numbagrad.symbols import unguarded


def merge_loops(draft: Draft, steps: list[Step | Fusion], symbols: Symbols) -> list[Step | Fusion]:
    """Each loop moves up into an earlier one, but never past a step that it depends on."""
    merged: list[Step | Fusion] = []
    last_write: dict[int, int] = collections.defaultdict(lambda: -1)  # by slot, a position in `merged`
    last_read: dict[int, int] = collections.defaultdict(lambda: -1)
    last_raise = last_effect = -1
    for step in steps:
        reads, writes, raises = _outline(step)
        has_effect = not writes.isdisjoint(draft.operands)
        position = len(merged)
        if isinstance(step, Fusion):
            earliest = max(
                [*map(last_write.__getitem__, reads | writes), *map(last_read.__getitem__, writes)], default=-1
            )
            earliest = max(earliest, last_raise + 1 if has_effect else 0, last_effect + 1 if raises else 0)
            related = {last_write[slot] for slot in reads} | {last_read[slot] for slot in _large_reads(step)}
            options = (i for i in sorted(related) if i >= earliest and _join(merged[i], step, symbols))
            position = next(options, position)
        if position == len(merged):
            merged.append(step)
        for positions, slots in ((last_read, reads), (last_write, writes)):
            positions.update({slot: max(positions[slot], position) for slot in slots})
        last_raise, last_effect = (
            max(last_raise, position if raises else -1),
            max(last_effect, position if has_effect else -1),
        )
    return merged


def _outline(step: Step | Fusion) -> tuple[set[int], set[int], bool]:
    if isinstance(step, Fusion):
        return {access.slot for access in step.accesses}, {target.slot for target in step.stores}, step.raises
    return slots_of(step.reads), slots_of(step.writes), can_raise(step)


@unguarded
def _large_reads(loop: Fusion) -> list[int]:
    """The inputs that it pays to read only once."""
    sizes = {access.slot: access.nbytes(loop.shape) for access in loop.accesses}
    return [slot for slot, size in sizes.items() if 2 * size >= min(max(sizes.values()), math.prod(loop.shape))]


def _reduced_axes(loop: Fusion) -> list[tuple[bool, ...]]:
    return [
        tuple([not stride for stride in target.strides]) for target, stored in loop.stores.items() if stored.reduction
    ]


def _join(group: Step | Fusion, loop: Fusion, symbols: Symbols) -> bool:
    if not isinstance(group, Fusion) or group.shape != loop.shape or not group.fits_with(loop):
        return False
    reductions = _reduced_axes(group) + _reduced_axes(loop)
    if len(set(reductions)) > 1 or len(reductions) > frames.MAX_REDUCTIONS:
        return False
    for first, second in ((group, loop), (loop, group)):
        touched = [*second.accesses, *second.stores]
        if not all(is_safe_to_write(*store, touched) for store in first.stores.items()):
            return False
    if not pays_to_join(group, loop, [*group.stores, *group.accesses, *loop.stores, *loop.accesses]):
        return False
    passed = {target for target in group.stores if target in loop.reads}
    if group.raises and not group.stores.keys().isdisjoint(loop.stores):
        return False  # replacing a store could drop its check
    forwarded = {symbols[target]: value_in_memory(target, group.stores[target]) for target in passed}
    values = substitute([stored.value for stored in loop.stores.values()], forwarded)
    for (target, stored), value in zip(loop.stores.items(), values, strict=True):
        group.stores[target] = stored._replace(value=value)
    group.reads |= loop.reads - passed
    group.names += loop.names
    group.take_in(loop)
    return True
