"""Give each temporary a place: in a result that is not written yet, or else in one block that they all share."""

import bisect
import dataclasses
import functools
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from numbagrad import symbols
from numbagrad.compiler.passes.chain import Chain
from numbagrad.compiler.passes.draft import Draft
from numbagrad.core.layout import Layout, broadcast_strides
from numbagrad.core.plans.loop import Loop
from numbagrad.core.plans.steps import Ref, Step, aligned

ARENA = -1  # the slot of that block. Any more have the slots below it
Places: TypeAlias = dict[int, tuple[int, int]]


@dataclasses.dataclass(eq=False)
class _Life:
    """A run of steps for which some bytes are needed, by one buffer and then by those that overwrite it."""

    slots: list[int]
    size: int
    first: int
    last: int


def place_buffers(draft: Draft, outputs: Mapping[int, Layout]) -> tuple[Places, list[int]]:
    """The slot and the offset at which each temporary lies, and the size of each arena.

    The results and the arena are laid end to end. The largest temporaries choose first, each the tightest gap among
    what is alive at the same time.
    """
    lives, end = _lives(draft, {**draft.temporaries, **outputs}), len(draft.steps)
    results = [life for life in lives if life.slots[-1] in outputs]
    if symbols.current():
        return _in_bins(lives, results)
    space, starts = _Space(len(lives) + len(results)), [0]
    for life in results:
        space.occupy(starts[-1], life.size, life.first, end)
        space.occupy(starts[-1] + life.size, aligned(life.size + 1) - life.size, 0, end)  # nothing may span two
        starts.append(starts[-1] + aligned(life.size + 1))
    hosts, size = [*[life.slots[-1] for life in results], ARENA], 0
    places = {slot: (life.slots[-1], 0) for life in results for slot in life.slots[:-1]}
    for life in sorted((life for life in lives if life.slots[-1] not in outputs), key=lambda life: -life.size):
        start = space.gap(aligned(life.size), life.first, life.last)
        space.occupy(start, aligned(life.size), life.first, life.last)
        host = bisect.bisect(starts, start) - 1
        places |= dict.fromkeys(life.slots, (hosts[host], start - starts[host]))
        size = max(size, start + life.size - starts[-1])
    return places, [size]


def _in_bins(lives: list[_Life], results: list[_Life]) -> tuple[Places, list[int]]:
    """For sizes that are symbols. Lives that never meet share an arena, and all start at its start."""
    places = {slot: (life.slots[-1], 0) for life in results for slot in life.slots[:-1]}
    bins: list[list[_Life]] = []
    for life in sorted(set(lives) - set(results), key=lambda life: (-symbols.hint(life.size), life.slots)):
        free = (i for i, others in enumerate(bins) if all(life.last < x.first or x.last < life.first for x in others))
        if (number := next(free, len(bins))) == len(bins):
            bins.append([])
        bins[number].append(life)
        places |= dict.fromkeys(life.slots, (ARENA - number, 0))
    return places, [functools.reduce(symbols.greater, [life.size for life in others]) for others in bins]


class _Space:
    """Rectangles of bytes by steps."""

    def __init__(self, capacity: int) -> None:
        self.taken, self.count = np.zeros((4, capacity + 1), np.int64), 1
        self.taken[3, 0] = np.iinfo(np.int64).max  # an empty one, after which the first gap begins

    def occupy(self, start: int, size: int, first: int, last: int) -> None:
        self.taken[:, self.count] = start, start + size, first, last
        self.count += 1

    def gap(self, size: int, first: int, last: int) -> int:
        starts, stops, firsts, lasts = self.taken[:, : self.count]
        met = np.flatnonzero((firsts <= last) & (lasts >= first))
        met = met[np.argsort(starts[met], kind="stable")]
        ends = np.maximum.accumulate(stops[met])
        widths = starts[met[1:]] - ends[:-1]
        fitting = np.flatnonzero(widths >= size)
        return int(ends[fitting[widths[fitting].argmin()] if fitting.size else -1])


def _lives(draft: Draft, buffers: Mapping[int, Layout]) -> list[_Life]:
    """The parts of a chain count as one step, since its blocks are at different parts at the same time."""
    parts = [
        (i, part) for i, step in enumerate(draft.steps) for part in (step.steps if type(step) is Chain else [step])
    ]
    uses = [dict.fromkeys(ref.slot for ref in (*part.reads, *part.writes) if ref.slot in buffers) for _, part in parts]
    last_use = {slot: n for n, used in enumerate(uses) for slot in used}
    lives: list[_Life] = []
    life_of: dict[int, _Life] = {}
    for n, ((i, part), used) in enumerate(zip(parts, uses, strict=True)):
        dying = [slot for slot in used if slot in life_of and last_use[slot] == n and slot in draft.temporaries]
        # Another block may still be reading what an earlier part of this chain read, unless the chain made it.
        dying = [slot for slot in dying if life_of[slot].first == i or life_of[slot].last < i]
        for slot in [slot for slot in used if slot not in life_of]:
            alike = (old for old in dying if buffers[old].span == buffers[slot].span)
            donor = next((old for old in alike if _can_overwrite(part, old, slot)), None)
            if donor is None:
                lives.append(_Life([], symbols.greater(buffers[slot].span, 1), i, i))
            else:
                dying.remove(donor)
            life_of[slot] = lives[-1] if donor is None else life_of[donor]
            life_of[slot].slots.append(slot)
        for slot in used:
            life_of[slot].last = i
    return lives


def _can_overwrite(step: Step, old: int, new: int) -> bool:
    """Whether a loop reads each element of one buffer only just before it writes that element of another."""
    if not isinstance(step, Loop):
        return False
    if any(store.target.slot == old or (store.target.slot == new and store.reduction) for store in step.stores):
        return False
    refs = [ref for ref in (*step.reads, *step.writes) if isinstance(ref, Ref) and ref.slot in (old, new)]
    return len({(ref.offset, ref.dtype.itemsize, broadcast_strides(ref.layout, step.shape)) for ref in refs}) == 1
