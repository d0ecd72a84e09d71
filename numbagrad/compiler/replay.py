"""Replaying a recording: gather its operands, run its program, and hand back results and gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.compiler import trees
from numbagrad.compiler.build import Built
from numbagrad.compiler.capture import Recording
from numbagrad.compiler.guard import Guard, overlaps
from numbagrad.compiler.history import ports_of
from numbagrad.compiler.places import Place
from numbagrad.compiler.program import Program
from numbagrad.compiler.recorder import Argument, Fixed, Gradient, Guarded, Live
from numbagrad.compiler.rollback import Rollback
from numbagrad.compiler.signature import Signature
from numbagrad.core import accumulation
from numbagrad.core.primitive import number_type
from numbagrad.core.tensor import Tensor

MISS: Any = object()  # the recording does not fit this call
OVERLAP: Any = object()  # it fits, but memory that it writes is shared in a way that it did not see
UNCOMPILED: Any = object()  # it fits, but this one call has to run as it is written


def _holder(origin: Argument | Guarded, tensors: Sequence[Tensor], objects: Sequence[Any]) -> Any:
    return (tensors if type(origin) is Argument else objects)[origin.position]


def _in_turn(run_plan: Callable[..., Any], program: Program, operands: tuple[Any, ...]) -> Any:
    """Other threads may be adding to the same gradients."""
    with accumulation.lock:
        return run_plan(program, operands)


class Replay:
    """A step can take as little as five microseconds, so `run` does only what is different at each call."""

    def __init__(self, recording: Recording, guard: Guard, built: Built) -> None:
        self.recording, self.guard, self.built = recording, guard, built
        self.address, self.reached, trace = guard.address, recording.reached, recording.trace
        self.gradients: list[Gradient] = trace.origins_of(Gradient)
        self.guarded = [origin.position for origin in trace.origins_of(Guarded)]
        self.changing = 1 + len(trace.origins_of(Argument | Gradient))  # how many operands differ at each call
        self.live = [(origin.group, origin.key, origin.index) for origin in recording.live]
        self.bound: tuple[list[Any] | None, tuple[Any, ...]] = None, ()  # the live values, and the last operands
        usual = [grad for grad in recording.grads if type(grad.holder) is Guarded and not grad.is_first]
        self.grads = [(grad.holder.position, grad.output) for grad in usual]
        self.other_grads = [grad for grad in recording.grads if grad not in usual]
        # Freeing an old gradient that the call drops unread lets the new one have its memory.
        read = [origin.holder for origin in self.gradients]
        self.discarded = [i for i, _ in self.grads if Guarded(i) not in read and not recording.is_handled]
        self.is_unusual = any((recording.pinned, recording.offsets, recording.conditions))
        self.has_effects = any((recording.marked, recording.history, recording.deferred, self.other_grads))
        self.stores = [i for i, carried in enumerate(recording.carried) if carried.is_stored]
        self.is_on_trial = bool(recording.deferred)

    @functools.cached_property
    def program(self) -> Program:
        """Built at the first replay, so a shape that comes only once costs no more than its recording."""
        trace = self.recording.trace
        program = self.built.program_for("compiled", trace)
        self.rollback = Rollback(program, always=self.recording.is_handled or bool(self.stores))
        # Where each slot is among the operands and then the outputs. A stage keeps the last tensor on a buffer.
        self.positions = {ref.slot: i for i, ref in enumerate((*trace.operands, *trace.outputs), 1)}
        return program

    @property
    def backward_programs(self) -> list[Program]:
        stages = self.recording.history.stages if self.recording.history else []
        return [program for stage in stages for program in stage.programs]

    def _last_operands(self, values: list[Any]) -> tuple[Any, ...] | None:
        """With new hyperparameters, unless one has changed what the optimizer does by becoming or leaving zero."""
        current = dict(zip(self.recording.live, values, strict=True))
        if not all(number_type(new) and bool(new) == bool(self.recording.live[live]) for live, new in current.items()):
            return None
        origins = self.recording.trace.origins_of(Fixed | Live)
        return tuple([float(current[origin]) if type(origin) is Live else origin.value for origin in origins])

    def _fits(self, objects: Sequence[Any], tensors: Sequence[Tensor], containers: Sequence[Any]) -> bool:
        """What key and guard leave out: flags, and the arguments' offsets and identities."""
        recording = self.recording
        if any(bool(objects[flag.position]) != truth for flag, truth in recording.conditions.items()):
            return False
        if recording.offsets is not None and recording.offsets != [tensor._offset for tensor in tensors]:
            return False
        return recording.pinned == [(i, id(x)) for i, x in enumerate((*tensors, *containers)) if id(x) in self.reached]

    def places(self, objects: Sequence[Any]) -> list[Place]:
        return [kind(objects[owner], key.of((), (), objects)) for kind, owner, key, _, _ in self.recording.carried]

    def with_carried(self, objects: Sequence[Any], arguments: Any) -> tuple[Tensor, ...] | None:
        """The call's tensors and then those in its places, if they are like the ones that were recorded."""
        signature = Signature()
        signature.describe_call(*arguments)
        for place, carried in zip(self.places(objects), self.recording.carried, strict=True):
            if signature.describe(place.get()) != carried.description:
                return None
        return tuple(signature.tensors)

    def run(
        self, objects: tuple[Any, ...], tensors: tuple[Tensor, ...], containers: Any, run_plan: Callable[..., Any]
    ) -> Any:
        usual = not self.is_unusual and not containers and self.reached.isdisjoint(map(id, tensors))
        if not usual and not self._fits(objects, tensors, containers):
            return MISS
        earlier, last = self.bound
        try:
            values = [objects[i][key] if index is None else objects[i][key][index] for i, key, index in self.live]
            if values != earlier and (last := self._last_operands(values)) is None:  # type: ignore[assignment]
                return MISS
        except (TypeError, LookupError, ValueError, RuntimeError):  # a hyperparameter is no longer a number
            return MISS
        if self.is_on_trial:
            return UNCOMPILED
        grads = [_holder(origin.holder, tensors, objects)._grad for origin in self.gradients] if self.gradients else ()
        operands = (None, *tensors, *grads, *[objects[i] for i in self.guarded], *last)
        # The other operands keep their places, so they are compared with each other only once.
        if overlaps(self.program, operands, len(operands) if earlier is None else self.changing):
            return OVERLAP
        self.bound = values, last
        for position in self.discarded:
            objects[position]._grad = None
        saved = self.rollback.save(operands) if self.rollback.saves else None
        try:
            outputs = _in_turn(run_plan, self.program, operands) if grads else run_plan(self.program, operands)
        except Exception:
            if not self.rollback.restore(operands, saved):
                raise
            return UNCOMPILED
        for position, output in self.grads:
            objects[position]._grad = None if output is None else outputs[output]
        if containers:
            objects += tuple(reversed(containers))
        if self.has_effects:
            self._apply_effects(operands, outputs, tensors, objects)
        recording = self.recording
        if recording.structure is None:
            return recording.leaves[0].of(outputs, tensors, objects)
        result = trees.unflatten(recording.structure, (leaf.of(outputs, tensors, objects) for leaf in recording.leaves))
        if self.stores:
            places, (result, contents) = self.places(objects), result
            for position, content in zip(self.stores, contents, strict=True):
                places[position].set(content)
        return result

    def _apply_effects(self, operands: Any, outputs: Any, tensors: Sequence[Tensor], objects: Sequence[Any]) -> None:
        recording = self.recording
        with accumulation.lock:
            for origin, output, is_first in self.other_grads:
                tensor, grad = _holder(origin, tensors, objects), None if output is None else outputs[output]
                overtaken = is_first and tensor._grad is not None  # by another thread's backward pass
                tensor._grad = tensor._grad.add_(grad) if overtaken else grad
        for position in recording.marked:
            tensors[position].requires_grad = True
        if history := recording.history:
            ports = ports_of(history, operands + outputs, self.positions, (), (), objects)
            for position, port in history.outputs:
                outputs[position]._node, outputs[position]._requires_grad = ports[port], True
        for method, position in recording.deferred:
            method(objects[position])
