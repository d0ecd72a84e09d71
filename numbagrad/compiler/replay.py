"""Replaying a recording: gather its operands, run its program, and hand back results and gradients."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.compiler import trees
from numbagrad.compiler.build import Programs
from numbagrad.compiler.capture import collector_paused
from numbagrad.compiler.guard import overlaps
from numbagrad.compiler.leaves import Output
from numbagrad.compiler.memory import release_idle
from numbagrad.compiler.places import store
from numbagrad.compiler.recorder import Argument, Fixed, Gradient, Live
from numbagrad.compiler.recording import HOOKS, Recording, offsets_of
from numbagrad.core.primitive import number_type
from numbagrad.core.tensor import Tensor
from numbagrad.runtime import threads

MISS: Any = object()  # the recording does not fit this call
OVERLAP: Any = object()  # it fits, but memory that it writes is shared in a way that it did not see
MAX_SHARED = 16


class Built(collections.OrderedDict[object, Programs]):
    """Programs by what was recorded. Recording again, after a parameter is replaced say, often gives the same steps."""

    def programs_for(self, recording: Recording) -> Programs:
        origins = tuple([origin if isinstance(origin, Argument) else type(origin) for origin in recording.origins])
        shapes = tuple(recording.layouts.items()), tuple(recording.outputs), threads.get_num_threads()
        graph = tuple(recording.varying), tuple(recording.tracked), tuple(recording.backward.items())
        key = recording.steps, origins, shapes, graph
        programs = self.get(key) or self.setdefault(key, Programs(recording))
        if len(self) > MAX_SHARED:
            self.popitem(last=False)
        return programs


def _holder(origin: Argument | Fixed, tensors: Sequence[Tensor]) -> Any:
    return tensors[origin.position] if isinstance(origin, Argument) else origin.value


class Replay:
    """A step can take as little as five microseconds, so `run` does only what is different at each call."""

    def __init__(self, recording: Recording, built: Built) -> None:
        self.recording, self.built, self.table = recording, built, recording.guard.table
        self.live = list({(id(x.group), x.key, x.index): x for x in recording.live}.values())
        self.sources = [(x.group, x.key, x.index) for x in self.live]
        self.bound: tuple[list[Any] | None, tuple[Any, ...]] = None, ()  # the live values, and the steady operands
        only = recording.leaves[0] if recording.structure is None else None
        self.single = only.position if isinstance(only, Output) else None
        self.fixed_grads = [(origin.value, output) for origin, output in recording.grads if isinstance(origin, Fixed)]
        self.argument_grads = [
            (origin.position, output) for origin, output in recording.grads if isinstance(origin, Argument)
        ]
        tracked = map(recording.origins.__getitem__, recording.tracked)
        self.tracked_arguments = {origin.position for origin in tracked if isinstance(origin, Argument)}
        unusual = recording.pinned, recording.marked, recording.offsets, recording.probes, recording.conditions
        self.is_unusual = any(unusual)
        self.reached, self.schedulers = recording.reached, recording.schedulers

    @functools.cached_property
    def programs(self) -> Programs:
        """Built at the first replay, so a shape that comes only once costs no more than its recording."""
        with collector_paused():
            programs = self.built.programs_for(self.recording)
        release_idle()
        origins = map(self.recording.origins.__getitem__, programs.operands)
        self.forward, self.changing = programs.forward, 1 + programs.changing
        self.gradients = [origin for origin in origins if isinstance(origin, Gradient)]
        read = {id(origin.holder.value) for origin in self.gradients if isinstance(origin.holder, Fixed)}
        # Freeing an old gradient that the call drops unread lets the new one have its memory.
        self.discarded = [tensor for tensor, _ in self.fixed_grads if id(tensor) not in read]
        return programs

    def _steady_operands(self, values: list[Any]) -> tuple[Any, ...] | None:
        """With new hyperparameters, unless one has changed what the optimizer does by becoming or leaving zero."""
        pairs = list(zip(self.live, values, strict=True))
        if not all(number_type(new) and bool(new) == bool(old) for old, new in pairs):
            return None
        current = {(id(x.group), x.key, x.index): float(value) for x, value in pairs}
        origins: list[Any] = [self.recording.origins[slot] for slot in self.programs.operands[self.programs.changing :]]
        return tuple([current[id(x.group), x.key, x.index] if isinstance(x, Live) else x.value for x in origins])

    def _fits(self, tensors: Sequence[Tensor]) -> bool:
        """What key and guard leave out: flags, and the arguments' offsets, attributes and identities."""
        recording = self.recording
        if any(bool(flag) != truth for flag, truth in recording.conditions.items()):
            return False
        if recording.offsets not in (None, offsets_of(tensors)):
            return False
        if recording.probes and not all(HOOKS.issuperset(vars(tensor)) for tensor in tensors):
            return False
        found = [(position, id(tensor)) for position, tensor in enumerate(tensors) if tensor in self.reached]
        return found == [(position, id(tensor)) for position, tensor in recording.pinned]

    def changing_operands(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return (*tensors, *[_holder(origin.holder, tensors)._grad for origin in self.gradients])

    def run(self, call: Any, tensors: tuple[Tensor, ...], run_plan: Callable[..., Any]) -> Any:
        if (self.is_unusual or not self.reached.isdisjoint(tensors)) and not self._fits(tensors):
            return MISS
        values = [group[key] if index is None else group[key][index] for group, key, index in self.sources]
        earlier, steady = self.bound
        if values != earlier:
            if (rebound := self._steady_operands(values)) is None:
                return MISS
            steady = rebound
        operands = (call,) + (self.changing_operands(tensors) if self.gradients else tensors) + steady
        # The steady operands keep their places, so they are compared with each other only once.
        if overlaps(self.forward, operands, len(operands) if earlier is None else self.changing):
            return OVERLAP
        self.bound = values, steady
        for tensor in self.discarded:
            tensor._grad = None
        if self.is_unusual:
            for position in self.recording.marked:
                tensors[position].requires_grad = True
        outputs = run_plan(self.forward, operands)
        for tensor, output in self.fixed_grads:
            tensor._grad = None if output is None else outputs[output]
        for position, output in self.argument_grads:
            tensors[position]._grad = None if output is None else outputs[output]
        for scheduler in self.schedulers:
            scheduler.step()
        return self._result(call, outputs, tensors) if self.single is None else outputs[self.single]

    def _result(self, call: Any, outputs: tuple[Tensor, ...], tensors: Sequence[Tensor]) -> Any:
        recording = self.recording
        if recording.inner:
            call.take_hooks(outputs)
        result = trees.unflatten(recording.structure, (leaf.of(outputs, tensors) for leaf in recording.leaves))
        if recording.stores:
            result, values = result
            store(recording.stores, values)
        return result
