"""Replaying a recording: gather its operands, run its program, and hand back results and gradients."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.compiler import trees
from numbagrad.compiler.build import Programs
from numbagrad.compiler.guard import overlaps
from numbagrad.compiler.leaves import Output
from numbagrad.compiler.places import store
from numbagrad.compiler.recorder import Argument, Fixed, Gradient, Live
from numbagrad.compiler.recording import Recording
from numbagrad.core import observer
from numbagrad.core.tensor import Tensor
from numbagrad.runtime import builtins, threads

MISS: Any = object()  # the recording does not fit this call
OVERLAP: Any = object()  # it fits, but memory that it writes is shared in a way that it did not see
MAX_SHARED = 16
release_idle = builtins.builtin("release.release_idle")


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


def _holder(origin: Argument | Fixed, tensors: Sequence[Tensor]) -> Tensor:
    return tensors[origin.position] if isinstance(origin, Argument) else origin.value


class Replay:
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
        self.minds_arguments = bool(recording.pinned or self.argument_grads or recording.marked or recording.offsets)

    @functools.cached_property
    def programs(self) -> Programs:
        """Built at the first replay, so a shape that comes only once costs no more than its recording."""
        programs = self.built.programs_for(self.recording)
        release_idle()  # the recorded calls' buffers, which would otherwise lie unused beside the program's own
        return programs

    @functools.cached_property
    def gradients(self) -> list[Gradient]:
        origins = map(self.recording.origins.__getitem__, self.programs.operands)
        return [origin for origin in origins if isinstance(origin, Gradient)]

    @functools.cached_property
    def discarded(self) -> list[Tensor]:
        """Whose old gradient the call drops unread. Freeing it first lets the new one have its memory."""
        read = [origin.holder.value for origin in self.gradients if isinstance(origin.holder, Fixed)]
        return [tensor for tensor, _ in self.fixed_grads if not any(tensor is other for other in read)]

    def _bind(self, values: list[Any]) -> bool:
        """Take new hyperparameters, unless one has changed what the optimizer does by becoming or leaving zero."""
        if not all(
            isinstance(new, int | float) and bool(new) == bool(old) for new, old in zip(values, self.live, strict=True)
        ):
            return False
        current = {
            (id(group), key, index): float(value)
            for (group, key, index), value in zip(self.sources, values, strict=True)
        }
        origins: list[Any] = [self.recording.origins[slot] for slot in self.programs.operands[self.programs.changing :]]
        self.bound = (
            values,
            tuple([current[id(x.group), x.key, x.index] if isinstance(x, Live) else x.value for x in origins]),
        )
        return True

    def _fits(self, tensors: Sequence[Tensor]) -> bool:
        """Whether the arguments lie where they did, and the function reaches the same ones of them by itself."""
        if self.recording.offsets not in (None, [tensor._offset for tensor in tensors]):
            return False
        found = [
            (position, id(tensor)) for position, tensor in enumerate(tensors) if id(tensor) in self.recording.reached
        ]
        return found == [(position, id(tensor)) for position, tensor in self.recording.pinned]

    def operands(self, call: object, tensors: Sequence[Tensor]) -> tuple[Any, ...]:
        if self.gradients:
            tensors = [*tensors, *[_holder(origin.holder, tensors)._grad for origin in self.gradients]]  # type: ignore[list-item]
        return (call, *tensors, *self.bound[1])

    def __call__(self, call: Any, tensors: Sequence[Tensor], run: Callable[..., Any] = observer.run_unobserved) -> Any:
        if self.minds_arguments and not self._fits(tensors):
            return MISS
        values = [group[key] if index is None else group[key][index] for group, key, index in self.sources]
        first = self.bound[0] is None
        if values != self.bound[0] and not self._bind(values):
            return MISS
        programs, operands = self.programs, self.operands(call, tensors)
        # The steady operands keep their places, so they are compared with each other only once.
        if overlaps(programs.forward, operands, len(operands) if first else 1 + programs.changing):
            self.bound = (None, ()) if first else self.bound
            return OVERLAP
        for tensor in self.discarded:
            tensor._grad = None
        for position in self.recording.marked:
            tensors[position].requires_grad = True
        outputs = run(programs.forward, operands)
        if self.recording.inner:
            call.take_hooks(outputs)
        for tensor, output in self.fixed_grads:
            tensor._grad = None if output is None else outputs[output]
        for position, output in self.argument_grads:
            tensors[position]._grad = None if output is None else outputs[output]
        return self._result(outputs, tensors) if self.single is None else outputs[self.single]

    def _result(self, outputs: tuple[Tensor, ...], tensors: Sequence[Tensor]) -> Any:
        recording = self.recording
        result = trees.unflatten(recording.structure, (leaf.of(outputs, tensors) for leaf in recording.leaves))
        if recording.stores:
            result, values = result
            store(recording.stores, values)
        return result
