"""Keep images channels-last between convolutions, where nothing outside can tell, and then plan those.

1x1 and depthwise convolutions of small images fill their vectors that way. Temporaries that meet in a step have to be
in one order, so each connected set of them changes as a whole, or not at all. No copy is ever added.
"""

import collections
import itertools
from collections.abc import Iterator
from typing import Any

from numbagrad.compiler.passes.draft import Draft, slots_of
from numbagrad.core.layout import Layout, Shape, layout_of, strides_in_order
from numbagrad.core.plans.deferred import Deferred
from numbagrad.core.plans.loop import Loop
from numbagrad.core.plans.steps import Ref, Step

FEWEST_CHANNELS = 16


def arrange_images(draft: Draft, first_free: int, may_turn: bool) -> Draft:
    """The draft with no `Deferred` step left. Their buffers get slots from `first_free` on."""
    if not any(isinstance(step, Deferred) for step in draft.steps):
        return draft
    turned, slots = _to_turn(draft) if may_turn else set(), itertools.count(first_free)
    temporaries = draft.temporaries | {slot: _channels_last(draft.temporaries[slot]) for slot in turned}

    def allocate(layout: Layout) -> Ref:
        temporaries[slot := next(slots)] = layout
        return Ref(slot, 0, layout)

    def moved(ref: Any) -> Any:
        if ref.slot not in turned:
            return ref
        whole, corner = Ref(ref.slot, 0, temporaries[ref.slot]), _corner(ref, draft.temporaries[ref.slot])
        for axis, (start, length) in enumerate(zip(corner or (), ref.shape, strict=True)):
            whole = whole.narrow(axis, start, length)
        return whole

    steps = [step.rebind(moved) for step in draft.steps]
    steps = [part for step in steps for part in (step.steps(allocate) if isinstance(step, Deferred) else [step])]
    return draft._replace(steps=steps, temporaries=temporaries)


def _channels_last(layout: Layout) -> Layout:
    return layout_of(layout.shape, layout.dtype, strides_in_order(layout.shape, (1, 3, 2, 0)))


def _corner(ref: Ref, buffer: Layout) -> Shape | None:
    """Where a Ref begins along each axis, if it is a box within a contiguous batch of images."""
    if ref.ndim != 4 or buffer.ndim != 4 or ref.dtype is not buffer.dtype or not (buffer.contiguous and ref.numel):
        return None
    corner, rest = [], ref.offset
    for axis, size in enumerate(buffer.shape):
        step = layout_of(buffer.shape, buffer.dtype).strides[axis]
        start, rest = divmod(rest, step * buffer.dtype.itemsize)
        if start + ref.shape[axis] > size or (ref.shape[axis] > 1 and ref.strides[axis] != step):
            return None
        corner.append(start)
    return None if rest else tuple(corner)


def _is_image(ref: object) -> bool:
    """Whether it varies both with the channel and with the pixel."""
    if not isinstance(ref, Ref) or ref.ndim < 3:
        return False
    varies = [n > 1 and stride != 0 for n, stride in zip(ref.shape[-3:], ref.strides[-3:], strict=True)]
    return varies[0] and any(varies[1:])


def _fixed(step: Step, buffers: dict[int, Layout]) -> Iterator[int]:
    """The slots that a step needs as they are."""
    refs = [ref for ref in (*step.reads, *step.writes) if isinstance(ref, Ref) and ref.slot in buffers]
    if isinstance(step, Deferred):
        yield from slots_of(filter(None, step.others))
        yield from (ref.slot for ref in refs if ref.shape != buffers[ref.slot].shape)
    elif not isinstance(step, Loop):
        yield from slots_of(refs)
    yield from (ref.slot for ref in refs if _corner(ref, buffers[ref.slot]) is None)


def _joined(step: Step) -> set[int]:
    """The slots that a step needs in one order."""
    if isinstance(step, Deferred):
        return set() if step.converts else {step.source.slot, step.out.slot}
    return slots_of(filter(_is_image, (*step.reads, *step.writes))) if isinstance(step, Loop) else set()


def _to_turn(draft: Draft) -> set[int]:
    """Each set of temporaries that is free to change, and begins with a step that converts."""
    fixed = {slot for step in draft.steps for slot in _fixed(step, draft.temporaries)}
    free = {slot for slot, x in draft.temporaries.items() if x.ndim == 4 and x.shape[1] >= FEWEST_CHANNELS} - fixed
    neighbours: dict[int, set[int]] = collections.defaultdict(set)
    for slots in map(_joined, draft.steps):
        for slot in slots:
            neighbours[slot] |= slots
    turned: set[int] = set()
    seen: set[int] = set()
    for step in draft.steps:
        if isinstance(step, Deferred) and step.converts and step.out.slot not in seen:
            connected, reached = set(), {step.out.slot}
            while reached:
                connected |= reached
                reached = {other for slot in reached for other in neighbours[slot]} - connected
            seen |= connected
            turned |= connected if connected <= free else set()
    return turned
