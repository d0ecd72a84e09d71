"""Fuse matrix products with the loops around them.

A run of steps that work row by row is cut into blocks of rows. One thread takes a block through the whole run, so an
activation is applied to what the product has only just stored, and the threads meet once, at the end.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import Any

from numbagrad.compiler.passes.draft import Draft, can_raise, slots_of
from numbagrad.core.layout import Shape, broadcast_strides, reshaped_strides
from numbagrad.core.plans import table
from numbagrad.core.plans.code import kernel_code
from numbagrad.core.plans.loop import Index, Loop, Store
from numbagrad.core.plans.product import Product
from numbagrad.core.plans.steps import Allocate, Change, Launch, Ref, Scalar, Step, Word
from numbagrad.runtime import threads
from numbagrad.runtime.jit.kernel import Kernel

MIN_ROWS = 8  # in a block. With fewer, a product would sum in another order
CACHED_BYTES = 256 << 10  # what a block of one result should fit in
SMALL_LOOP = 4096  # elements, as in the scales of a batch norm
_CHAIN = kernel_code(Kernel("chain.run_blocks"))


@dataclasses.dataclass(frozen=True, slots=True)
class Chain:
    """Steps over the same `extent` of their first axis; or, for `axis` 1, a product and loops over its columns."""

    steps: tuple[Loop | Product, ...]
    extent: int
    axis: int

    @property
    def name(self) -> str:
        return " > ".join(step.name for step in self.steps)

    @property
    def reads(self) -> tuple[Ref | Scalar, ...]:
        return tuple(ref for step in self.steps for ref in step.reads)

    @property
    def writes(self) -> tuple[Ref, ...]:
        return tuple(ref for step in self.steps for ref in step.writes)

    def rebind(self, change: Change) -> Chain:
        return Chain(tuple(step.rebind(change) for step in self.steps), self.extent, self.axis)

    def cuts(self) -> list[int]:
        unit = self.steps[0].blocks()[1] if self.axis and isinstance(self.steps[0], Product) else MIN_ROWS
        workers, units = threads.get_num_threads(), self.extent // unit
        rounds = 1 + max(ref.layout.span for ref in self.writes) // (CACHED_BYTES * workers)
        # Each block packs or reads the whole of the other operand again, which a deep product would not win back.
        least = max(96, *[step.a.shape[-1] for step in self.steps if isinstance(step, Product)])
        count = max(min(workers * rounds, units, workers * max(self.extent // (least * workers), 1)), 1)
        return [units * i // count * unit for i in range(count)] + [self.extent]

    def lower(self, allocate: Allocate) -> list[Launch]:
        cuts = self.cuts()
        blocks = [
            [launch for step in self.steps for launch in _block(step, self.axis, start, stop - start).lower(allocate)]
            for start, stop in itertools.pairwise(cuts)
        ]
        every = [launch for launches in blocks for launch in launches]
        work, scratch = sum(launch.work for launch in every), max(launch.scratch for launch in every)
        return [Launch(_CHAIN, serial_words(blocks), len(blocks), work, scratch)]


def serial_words(blocks: list[list[Launch]]) -> list[Word]:
    """The arguments of `chain.run_blocks`."""
    words: list[Word] = [0] * (len(blocks) + 1)
    for i, launches in enumerate(blocks):
        words[i] = len(words)
        for launch in launches:
            words += (launch.code, launch.items, len(launch.words), *launch.words)
    words[len(blocks)] = len(words)
    return words


def _block(step: Loop | Product, axis: int, start: int, length: int) -> Loop | Product:
    def cut(ref: Any, rank: int) -> Any:
        own = axis - rank + ref.ndim if isinstance(ref, Ref) else -1
        return ref.narrow(own, start, length) if own >= 0 and ref.shape[own] != 1 else ref

    if isinstance(step, Product):
        a, b = (step.a, cut(step.b, 2)) if axis else (cut(step.a, 2), step.b)
        return Product(cut(step.out, 2), a, b, cut(step.bias, 2), step.name, step.paired)
    rank, shape = len(step.shape), (*step.shape[:axis], length, *step.shape[axis + 1 :])
    stores = tuple(Store(cut(target, rank), value, reduction) for target, value, reduction in step.stores)
    return Loop(shape, tuple(cut(source, rank) for source in step.inputs), stores, step.name)


def _places(step: Step, axis: int, extent: int) -> list[tuple[Ref, object]] | None:
    """Each Ref of a step with a key that two Refs share if every block meets the same bytes in both.

    A Ref that all the blocks read has the key None. There is no list for a step that cannot be cut this way.
    """
    if isinstance(step, Product) and step.out.ndim == 2:
        shape, shared = step.out.shape, step.a if axis else step.b
        own = [(ref, ref.shape) for ref in (step.out, step.b if axis else step.a)]
        own += [(step.bias, shape)] if step.bias else []
        others = [(shared, None)]
    elif isinstance(step, Loop) and not can_raise(step) and not any(isinstance(x, Index) for x in step.inputs):
        shape, others = step.shape, []
        own = [(ref, shape) for ref in (*step.reads, *step.writes) if isinstance(ref, Ref)]
    else:
        return None
    if len(shape) <= axis or shape[axis] != extent or 0 in shape:
        return None
    places = [(ref, _key(ref, broadcast_strides(ref.layout, full)[axis], extent, axis)) for ref, full in own]
    return None if any(key is None and ref in step.writes for ref, key in places) else [*places, *others]


def _key(ref: Ref, stride: int, extent: int, axis: int) -> object:
    if not stride:
        return None
    itemsize = ref.dtype.itemsize
    rows_apart = axis == 0 and ref.layout.span <= extent * stride * itemsize
    return (ref.offset, stride * itemsize) if rows_apart else ref


def _as_matrix(loop: Loop, shape: Shape) -> Loop:
    """The same loop over a product's rows and columns, if it is elementwise and its operands' strides allow that."""
    refs = [ref for ref in (*loop.reads, *loop.writes) if isinstance(ref, Ref)]
    is_plain = not any(store.reduction for store in loop.stores) and not any(isinstance(x, Index) for x in loop.inputs)
    if loop.shape == shape or math.prod(loop.shape) != math.prod(shape) or not is_plain:
        return loop
    strides = loop.stores[0].target.expand(loop.shape).strides
    order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    found = {ref: reshaped_strides(ref.expand(loop.shape).permute(*order).layout, shape) for ref in refs}
    if not all(found.values()):
        return loop

    def reshaped(ref: Any) -> Any:
        steps = found.get(ref)
        return (
            ref.view(tuple([n if step else 1 for n, step in zip(shape, steps, strict=True)]), steps) if steps else ref
        )

    return dataclasses.replace(loop.rebind(reshaped), shape=shape)


class _Run:
    def __init__(self, extent: int, axis: int) -> None:
        self.extent, self.axis = extent, axis
        self.before: list[Step] = []  # small loops that came between its steps, and depend on none of them
        self.steps: list[Any] = []
        self.keys: dict[int, set[object]] = {}
        self.written: set[int] = set()

    def add(self, step: Step) -> bool:
        """Take a step into the run, or else move it ahead of the run, if either can be done."""
        if not isinstance(step, Loop):
            return self._append(step)
        is_apart = self.written.isdisjoint(slots_of(step.reads)) and self.keys.keys().isdisjoint(slots_of(step.writes))
        if is_apart and math.prod(step.shape) <= SMALL_LOOP and not can_raise(step):
            self.before.append(step)
            return True
        shape = next(earlier.out.shape for earlier in reversed(self.steps) if isinstance(earlier, Product))
        return self._append(_as_matrix(step, shape)) or self._append(step)

    def _append(self, step: Step) -> bool:
        places = _places(step, self.axis, self.extent)
        if places is None or (
            isinstance(step, Product) and (_axis_of(step) != self.axis or (self.axis and self.steps))
        ):
            return False
        keys, written = (
            {slot: set(found) for slot, found in self.keys.items()},
            self.written | {ref.slot for ref in step.writes},
        )
        for ref, key in places:
            keys.setdefault(ref.slot, set()).add(key)
        if any(len(keys[slot]) > 1 for slot in written):
            return False
        self.steps.append(step)
        self.keys, self.written = keys, written
        return True

    def finished(self) -> list[Step]:
        work = sum(step.work() for step in self.steps if isinstance(step, Product))
        pays = len(self.steps) > 1 and work >= table.MIN_PART
        return self.before + ([Chain(tuple(self.steps), self.extent, self.axis)] if pays else self.steps)


def _axis_of(product: Product) -> int:
    return int(product.blocks()[1] < product.out.shape[-1])


def chain_products(draft: Draft) -> list[Step]:
    steps: list[Step] = []
    run = None
    for step in draft.steps:
        if run and run.add(step):
            continue
        steps += run.finished() if run else []
        run = _start(step)
        if run is None:
            steps.append(step)
    return steps + (run.finished() if run else [])


def _start(step: Step) -> _Run | None:
    if isinstance(step, Product) and step.out.ndim == 2 and step.out.shape[axis := _axis_of(step)] >= 2 * MIN_ROWS:
        run = _Run(step.out.shape[axis], axis)
        return run if run.add(step) else None
    return None
