"""The observer that runs each plan for every sample. One serves all the calls of `vmap` that a thread is in."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from numbagrad import symbols
from numbagrad.autograd.batching.widening import Setting, Spread, widened
from numbagrad.autograd.trees import as_tuple
from numbagrad.core import forms, observer
from numbagrad.core.graph import Needs
from numbagrad.core.layout import layout_of
from numbagrad.core.plans.plan import Operand, Plan
from numbagrad.core.plans.primitive import Primitive, Results
from numbagrad.core.plans.steps import Ref
from numbagrad.core.samples import Axis, Batch, NotBatchable
from numbagrad.core.tensor import Tensor, root_of, wrap
from numbagrad.runtime import abi


class Batching(observer.Observer):
    """It stands outside the observers that compute with tensors, and inside those that record or time steps."""

    maps = True

    def __init__(self) -> None:
        self.axes: list[Axis] = []
        self._born: list[int] = []  # for each axis, the serial of the last storage from before it was opened
        self._grown: set[int] = set()  # the serials of the storages that `_make_room` has moved
        self.settle()

    def __enter__(self) -> Batching:
        inner = [watching for watching in observer.active() if watching.computes]
        if not inner:
            return super().__enter__()
        self.outer, inner[-1].outer = inner[-1].outer, self
        return self

    def settle(self, averaged: tuple[Axis, ...] = ()) -> None:
        """Plans know axes by their depth, so that they serve every call."""
        sizes, randomness = tuple([axis.size for axis in self.axes]), tuple([axis.randomness for axis in self.axes])
        self._setting = Setting(sizes, randomness, frozenset(map(self.axes.index, averaged)))
        self._spreads: dict[Batch | None, Spread] = {None: ()}
        self._batches: dict[Spread, Batch | None] = {(): None}

    @contextlib.contextmanager
    def opened(self, axis: Axis) -> Iterator[None]:
        self.axes.append(axis)
        self._born.append(abi.state.allocations)
        self.settle()
        try:
            yield
        finally:
            del self.axes[-1], self._born[-1]
            self.settle()

    def _spread(self, batch: Batch | None) -> Spread:
        assert batch, "no batch is always known"
        if not all(axis in self.axes for axis, _ in batch):
            raise RuntimeError("this tensor has escaped from a vmap that has ended: return it from that function")
        self._spreads[batch] = tuple([(self.axes.index(axis), stride) for axis, stride in batch])
        return self._spreads[batch]

    def _batch(self, spread: Spread) -> Batch | None:
        if spread not in self._batches:
            self._batches[spread] = tuple([(self.axes[depth], stride) for depth, stride in spread])
        return self._batches[spread]

    def __call__(self, plan: Plan, operands: tuple[Any, ...]) -> Results:
        run = self.outer or observer.run_unobserved
        if not plan.steps:
            return run(plan, operands)  # a view shares its storage, and so its samples
        known, spreads = self._spreads, []
        for x in operands:
            batch = x._storage.batch if isinstance(x, Tensor) else None
            spreads.append(known[batch] if batch in known else self._spread(batch))
        wide, slots, cramped = widened(plan, self._setting, tuple(spreads))
        if wide is None:
            for slot, axes in cramped:
                self._make_room(plan, operands[slot], axes)
            return self(plan, operands)
        if 0 in plan.written and _crosses_samples(operands):
            return plan.repeat(
                operands[0], *[x.clone() if _crosses_samples((operands[0], x)) else x for x in operands[1:]]
            )
        returned = run(wide, operands)
        if slots:
            results = as_tuple(returned)
            for refs, tensors in (plan.results, results), (plan.saved, plan.saved_with(results)):
                for ref, tensor in zip(refs, tensors, strict=False):
                    if type(ref) is Ref and ref.slot >= len(operands):
                        tensor._storage.batch = self._batch(slots[ref.slot])
        return returned

    def _make_room(self, plan: Plan, target: Tensor, axes: list[int]) -> None:
        """Give each sample its own copy of a storage that the function has made, as with `zeros`. Its views follow."""
        memory, dtype = target._storage, target.dtype
        is_own = (memory.owner is None or memory.serial in self._grown) and root_of(memory).next_alias is None
        if not is_own or memory.serial <= self._born[axes[-1]] or memory.nbytes % dtype.itemsize:
            raise NotBatchable(
                f"vmap: {plan.name} writes each sample's values in place, to a tensor that all the samples share"
            )
        sizes, count = [self.axes[axis].size for axis in axes], memory.nbytes // dtype.itemsize
        with self.outside():
            copies = wrap(memory, 0, layout_of((*sizes, count), dtype, (*[0] * len(axes), 1)), Tensor)
            home = copies.new_empty(copies.shape).copy_(copies)
        added = [(self.axes[axis], stride * dtype.itemsize) for axis, stride in zip(axes, home.stride(), strict=False)]
        memory.address, memory.nbytes, memory.owner = home._storage.address, home._storage.nbytes, home._storage
        memory.batch = (*(memory.batch or ()), *added)
        self._grown.add(memory.serial)

    def plan_on_tape(
        self, primitive: Primitive, operands: list[Operand], needs: Needs, settings: tuple[object, ...]
    ) -> Plan:
        return primitive.observed_plan(*forms.concrete((operands, needs, settings)))

    def exposed(self, tensor: Tensor) -> None:
        if tensor._storage.batch:
            raise NotBatchable(
                "vmap: a batched tensor has no one value for Python to read, as item(), numpy() and `if` do, and no "
                "result's shape may depend on its values"
            )
        super().exposed(tensor)

    def read_item(self, tensor: Tensor, value: object) -> Any:
        if self.outer and not tensor._storage.batch:
            return self.outer.read_item(tensor, value)
        return super().read_item(tensor, value)


def _crosses_samples(operands: tuple[Any, ...]) -> bool:
    """Whether a write to one sample of the first operand might reach what another sample reads."""
    memory = operands[0]._storage
    return any(
        isinstance(x, Tensor) and x._storage.batch != memory.batch and root_of(x._storage) is root_of(memory)
        for x in operands[1:]
    )


def current() -> Batching | None:
    """The observer, if this thread is in a `vmap`."""
    return observer.current() and next((x for x in observer.active() if isinstance(x, Batching)), None)


@contextlib.contextmanager
def along(axis: Axis) -> Iterator[None]:
    """A block in which tensors may vary on one more axis."""
    if symbols.current():
        observer.unreplayable("uses vmap on sizes that vary")
    with contextlib.nullcontext(found) if (found := current()) else Batching() as batching, batching.opened(axis):
        yield


@contextlib.contextmanager
def averaging(axes: tuple[Axis, ...]) -> Iterator[None]:
    """A block in which a product may give its mean over these axes, in place of a result for each sample."""
    batching = current()
    assert batching
    batching.settle(axes)
    try:
        yield
    finally:
        batching.settle()
