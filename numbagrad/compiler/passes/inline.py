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
from numbagrad.core.plans.steps import Step
from numbagrad.ir.expr import substitute
from numbagrad.symbols import hint, unguarded

MEMORY_COST = 0.25  # nanoseconds to write an element and read it back
FAR = 16  # elements, at which each one that is read has a cache line to itself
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
        for access in sorted(
            step.accesses, key=lambda access: (access.slot, *map(hint, (access.offset, *access.strides)))
        ):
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


@unguarded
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
    repeated = producer.cost * hint(math.prod(reader.shape) - math.prod(producer.shape))
    if repeated > STEP_COST or not producer.fits_with(reader) or access.dtype is not target.dtype:
        return
    value, sources = value_in_memory(target, stored), producer.reads
    if access != target or reader.shape != producer.shape:
        moved = _moved(producer, target, reader.shape, access)
        if moved is None:
            return
        if _multiplies_gathers(reader, list(moved.values())):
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


@unguarded
def _multiplies_gathers(reader: Fusion, sources: list[Source]) -> bool:
    """Whether a large loop would read several arrays across their rows, where it now reads one."""
    inner = [axis for axis, stride in enumerate(next(iter(reader.stores)).strides) if stride == 1]
    if not inner or math.prod(reader.shape) < LARGE:
        return False
    return sum(type(x) is Access and x.slot >= 0 and x.strides[inner[0]] >= FAR for x in sources) > 1


def _moved(producer: Fusion, target: Access, shape: Shape, view: Access) -> dict[Source, Source] | None:
    """The producer's accesses for computing a view of its target, if that view can be told in its own axes."""
    accesses = [source for source in producer.reads if isinstance(source, Access)]
    runs = runs_of(producer.shape, [target, *accesses])
    start, misaligned = divmod(view.offset - target.offset, target.dtype.itemsize)
    # The view's first element and each of its strides, as a number of steps along every run.
    first, *steps = (_position(distance, runs) for distance in (start, *view.strides))
    if misaligned or first is None or None in steps:
        return None
    for i, (extent, _) in enumerate(runs):
        if first[i] + sum((n - 1) * step[i] for n, step in zip(shape, steps, strict=True) if step) >= extent:
            return None

    def distance_in(operand: int, position: list[int] | None) -> int:
        return sum(count * strides[operand] for count, (_, strides) in zip(position or (), runs, strict=True))

    moved: dict[Source, Source] = {}
    for operand, access in enumerate(accesses, 1):
        shift, strides = distance_in(operand, first), tuple([distance_in(operand, step) for step in steps])
        if shift and access.slot < 0:
            return None
        moved[access] = Access(access.slot, access.offset + shift * access.dtype.itemsize, strides, access.dtype)
    return moved


def _position(distance: int, runs: list[tuple[int, Shape]]) -> list[int] | None:
    counts = []
    for _, strides in reversed(runs):
        count, distance = divmod(distance, strides[0])
        counts.append(count)
    return None if distance or min(counts, default=0) < 0 else counts[::-1]
