"""Compute a value inside the loops that read it, so that it never goes through memory."""

import collections
import math
from typing import NamedTuple

from numbagrad.compiler.passes.draft import Draft, slots_of
from numbagrad.compiler.passes.fusion import (
    STEP_COST,
    Access,
    Fusion,
    Source,
    Symbols,
    is_safe_to_write,
    pays_to_join,
    runs_of,
    value_in_memory,
)
from numbagrad.core.layout import Shape
from numbagrad.core.steps import Step
from numbagrad.kernels.expr import substitute

MEMORY_COST = 0.25  # nanoseconds to write an element and read it back
LARGE = 4096  # elements. A smaller value that several loops read is better left to `merge`


class _Producer(NamedTuple):
    fusion: Fusion
    versions: dict[int, int]  # of the slots that it reads, when it ran


def inline_values(draft: Draft, steps: list[Step | Fusion], symbols: Symbols) -> list[Step | Fusion]:
    values = draft.assigned_once()
    readers = collections.Counter(access.slot for step in steps if isinstance(step, Fusion) for access in step.accesses)
    values -= {slot for step in steps if not isinstance(step, Fusion) for slot in slots_of(step.reads)}
    versions: collections.Counter[int] = collections.Counter()
    producers: dict[int, _Producer] = {}
    for step in steps:
        if not isinstance(step, Fusion):
            versions.update(slots_of(step.writes))
            continue
        for access in sorted(step.accesses, key=lambda access: access[:3]):
            producer = producers.get(access.slot)
            if producer and all(versions[slot] == version for slot, version in producer.versions.items()):
                _inline(producer.fusion, step, access, symbols)
        (target, stored), *more = step.stores.items()
        if (
            target.slot in values
            and not (more or stored.reduction or step.raises)
            and (readers[target.slot] == 1 or _is_cheap(step, target))
        ):
            producers[target.slot] = _Producer(step, {access.slot: versions[access.slot] for access in step.accesses})
        versions.update(target.slot for target in step.stores)
    return _without_unread(steps, set(producers))


def _without_unread(steps: list[Step | Fusion], unread: set[int]) -> list[Step | Fusion]:
    kept = []
    for step in reversed(steps):
        if isinstance(step, Fusion):
            if all(target.slot in unread for target in step.stores):
                continue
            unread -= {access.slot for access in step.accesses}
        kept.append(step)
    return kept[::-1]


def _is_cheap(producer: Fusion, target: Access) -> bool:
    """Whether computing it again in each reader costs less than keeping it."""
    if not producer.shape:
        return producer.size <= 4
    read = sum(access.nbytes(producer.shape) for access in producer.accesses)
    return (
        math.prod(producer.shape) >= LARGE
        and producer.cost <= MEMORY_COST
        and read <= 1.1 * target.nbytes(producer.shape)
    )


def _inline(producer: Fusion, reader: Fusion, access: Access, symbols: Symbols) -> None:
    ((target, stored),) = producer.stores.items()
    repeated = producer.cost * (math.prod(reader.shape) - math.prod(producer.shape))
    if repeated > STEP_COST or not producer.fits_with(reader) or access.dtype is not target.dtype:
        return
    value, sources = value_in_memory(target, stored), producer.reads
    if access != target or reader.shape != producer.shape:
        moved = _moved(producer, target, reader.shape, access)
        if moved is None:
            return
        (value,) = substitute([value], {symbols[old]: symbols[new] for old, new in moved.items()})
        sources = {moved.get(source, source) for source in sources}
    accesses = [source for source in sources if isinstance(source, Access)]
    if not all(is_safe_to_write(*store, accesses) for store in reader.stores.items()):
        return
    if not pays_to_join(producer, reader, [*reader.stores, *accesses, *[a for a in reader.accesses if a != access]]):
        return
    values = substitute([old.value for old in reader.stores.values()], {symbols[access]: value})
    reader.stores = {
        key: old._replace(value=new) for (key, old), new in zip(reader.stores.items(), values, strict=True)
    }
    reader.reads = reader.reads - {access} | sources
    reader.names = producer.names + reader.names
    reader.take_in(producer)


def _moved(producer: Fusion, target: Access, shape: Shape, view: Access) -> dict[Source, Source] | None:
    """The producer's accesses for computing a view of its target, if that view can be told in its own axes."""
    accesses = [source for source in producer.reads if isinstance(source, Access)]
    runs = runs_of(producer.shape, [target, *accesses])
    start, misaligned = divmod(view.offset - target.offset, target.dtype.itemsize)
    starts, reach = [0] * len(runs), [0] * len(runs)
    for i in reversed(range(len(runs))):
        starts[i], start = divmod(start, runs[i][1][0])
    steps = []  # for each axis of the view: which run it moves along, and how far
    for extent, stride in zip(shape, view.strides, strict=True):
        i = max((i for i, (_, strides) in enumerate(runs) if strides[0] <= stride), default=None)
        if stride and (i is None or stride % runs[i][1][0]):
            return None
        steps.append(None if i is None else (i, stride // runs[i][1][0]))
        if i is not None:
            reach[i] += (extent - 1) * (stride // runs[i][1][0])
    if (
        misaligned
        or start
        or any(not 0 <= first < extent - last for first, last, (extent, _) in zip(starts, reach, runs, strict=True))
    ):
        return None
    moved: dict[Source, Source] = {}
    for k, access in enumerate(accesses, 1):
        shift = sum(first * strides[k] for first, (_, strides) in zip(starts, runs, strict=True))
        if shift and access.slot < 0:
            return None
        strides = tuple([runs[step[0]][1][k] * step[1] if step else 0 for step in steps])
        moved[access] = Access(access.slot, access.offset + shift * access.dtype.itemsize, strides, access.dtype)
    return moved
