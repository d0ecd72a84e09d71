"""One call of a function, run for real while it is recorded, and the verdict on whether it can be replayed."""

import contextlib
import gc
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from numbagrad.compiler import trees
from numbagrad.compiler.guard import Source
from numbagrad.compiler.items import Item, value_of
from numbagrad.compiler.leaves import Output, View
from numbagrad.compiler.places import Data, Elements, Place, contents, holds_tensors
from numbagrad.compiler.reach import Reach
from numbagrad.compiler.recorder import Argument, Fixed, Recorder, steps_of
from numbagrad.compiler.recording import HOOKS, Backward, Recording, Refusal, Used, offsets_of
from numbagrad.compiler.results import Results
from numbagrad.compiler.tracer import Tracer
from numbagrad.core.backward import propagate_within
from numbagrad.core.graph import Edge, Node
from numbagrad.core.layout import Layout
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.tensor import Tensor, edge_to


def definition_of(function: Any) -> str | None:
    code = getattr(getattr(function, "forward", function), "__code__", None)
    return code and f"{code.co_filename}:{code.co_firstlineno}"


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


class _State(NamedTuple):
    """What a call could change in a tensor, other than its elements and its gradient."""

    memory: tuple[object, ...]
    history: tuple[object, ...]
    requires_grad: bool

    @classmethod
    def of(cls, x: Tensor) -> "_State":
        return cls((x._storage, x._offset, x._layout), (x.grad_fn, *vars(x)), x._requires_grad)


class Capture:
    """`result` is what the call returned. Then there is a `recording`, a `refusal`, or `more_places` to try with.

    `arguments` are the distinct tensors among the call's own arguments and the contents of `places`.
    """

    def __init__(
        self,
        function: Any,
        args: Any,
        kwargs: Any,
        places: Sequence[Place],
        arguments: list[Tensor],
        patterns: Collection[Used],
    ) -> None:
        self.refusal: Refusal | None = None
        self.recording: Recording | None = None
        self.more_places: list[Place] = []
        self.places, self.arguments, self.patterns = places, arguments, patterns
        self.before = {id(x): _State.of(x) for x in arguments}
        self.reach = Reach(self._refuse_at, places)
        self.tracer = Tracer(self.reach)
        self.recorder = Recorder(arguments, self.reach, self.tracer, self.refuse)
        try:
            with collector_paused():  # a finaliser would look like code of the function's
                self._run(function, args, kwargs)
        finally:
            for part in (self.recorder, self.reach):
                vars(part).clear()  # each is in a cycle, and holds tensors
            del self.before, self.arguments

    def refuse(self, cause: str, lasting: bool = True) -> None:
        self._refuse_at(cause, self.tracer.line(), lasting)

    def _refuse_at(self, cause: str, line: str | None, lasting: bool = True) -> None:
        if self.refusal is None or (lasting and not self.refusal.lasting):
            self.refusal = Refusal(cause, line, lasting)

    def _run(self, function: Any, args: Any, kwargs: Any) -> None:
        given: list[Any] = []
        state, mode = contents(self.places), is_grad_enabled()
        structure = trees.flatten((args, kwargs, state), given)
        where = definition_of(function) or "its arguments"
        self.reach.visit(function, Source(getattr(function, "__name__", "self"), None))
        for value in given:
            if not isinstance(value, Tensor):
                self.reach.visit(value, Source("argument", where))
                self.reach.guard.keep(value)
        for cls in {type(x) for x in self.arguments} | _classes_in(structure):
            self.reach.visit(cls, Source(cls.__name__, where))
        with self.recorder, self.tracer:
            result = function(*args, **kwargs)
        self.result = _without_items(result)
        after: list[Any] = []
        if trees.flatten((args, kwargs, state), after) != structure or list(map(id, after)) != list(map(id, given)):
            self.refuse("changes a container among its arguments")
        if not all(map(self.reach.has_seen, self.reach.stepped)):
            self.refuse("makes a scheduler")
        if is_grad_enabled() != mode:
            self.refuse("leaves the grad mode changed")
        self._check_arguments()
        if self.refusal is None or not self.refusal.lasting:
            self._conclude(result, self._stores(state))

    def _check_arguments(self) -> None:
        movable = {id(place.owner) for place in self.places if isinstance(place, Data)}
        for x in self.arguments:
            was, now = self.before[id(x)], _State.of(x)
            moved = now.memory != was.memory and id(x) not in movable
            if moved or now.history != was.history or now.requires_grad < was.requires_grad:
                self.refuse("changes the shape, history or attributes of an argument")
            if any(map(self.reach.may_read, vars(x).keys() - HOOKS)):
                self.refuse("reads an attribute that was set on a tensor argument")

    def _stores(self, state: tuple[Any, ...]) -> dict[Place, Any]:
        """The places that the call has changed, and what they now hold."""
        stores: dict[Place, Any] = {}
        for place, was, now in zip(self.places, state, contents(self.places), strict=True):
            if isinstance(place, Data):
                if _State.of(now).memory != self.before[id(now)].memory:
                    stores[place] = now.detach()
                elif self.recorder.shares_memory(now):  # it may have been given the data that it already had
                    self.refuse("sets the data of a tensor to that of another")
            elif list(map(id, now)) != list(map(id, was)) if isinstance(place, Elements) else now is not was:
                stores[place] = now
                if now is not None and not holds_tensors(now):
                    self.refuse(f"replaces a tensor with a {type(now).__name__}")
        return stores

    def _conclude(self, result: Any, stores: dict[Place, Any]) -> None:
        recorder = self.recorder
        recorder.absorb()
        results = Results((result, tuple(stores.values())) if stores else result, recorder, self.reach, self.refuse)
        grads = self._changed_grads(results)
        arguments = list(enumerate(self.arguments))
        recording = Recording(
            outputs=[recorder.ref(tensor) for tensor in results.outputs],
            runs=tuple(recorder.runs),
            origins=recorder.origins,
            structure=results.structure,
            leaves=results.leaves,
            stores=list(stores),
            grads=grads,
            marked=[i for i, x in arguments if x._requires_grad > self.before[id(x)].requires_grad],
            pinned=[(i, x) for i, x in arguments if id(x) in self.reach.tensors],
            offsets=offsets_of(self.arguments) if self.reach.minds_offsets else None,
            probes=self.reach.probes,
            reached={found.tensor for found in self.reach.tensors.values()},
            conditions=recorder.conditions,
            live=recorder.live,
            schedulers=self.reach.stepped,
            guard=self.reach.guard,
        )
        self._check_outputs(recording, results.outputs)
        if recording.varying and self.refusal is None:
            self._record_backward(recording, results.outputs)
        recording.layouts = {slot: tensor._layout for slot, tensor in recorder.tensors.items()}
        self._seal(recording)

    def _changed_grads(self, results: Results) -> list[tuple[Argument | Fixed, int | None]]:
        changed = []
        for tensor, origin, before in self.recorder.holders.values():
            if tensor._grad is not before:
                changed.append((origin, None if tensor._grad is None else results.position_of(tensor._grad)))
            if before is not None and not self.recorder.is_unmoved(before):
                self.refuse("gives other data to a gradient from an earlier call: set `.grad` itself")
            if isinstance(origin, Fixed) and (tensor._requires_grad or before is not None) and self._minds_grads():
                self.reach.guard.gradient(self.reach.tensors[id(tensor)].source, tensor, before)
        return changed

    def _minds_grads(self) -> bool:
        """Whether the call may have looked at a `.grad`. A forward pass alone serves whether they are set or not."""
        return self.recorder.differentiated or self.reach.minds_grads

    def _check_outputs(self, recording: Recording, outputs: list[Tensor]) -> None:
        for i, (tensor, ref) in enumerate(zip(outputs, recording.outputs, strict=True)):
            if not isinstance(recording.origins[ref.slot], Layout):
                self.refuse("moves a gradient from one tensor to another, or makes one of an input")
            elif vars(tensor) or type(tensor) is not Tensor:
                self.refuse("returns a tensor that has hooks, attributes or a class of its own")
            elif tensor.requires_grad and (tensor._node is None or any(i == output for _, output in recording.grads)):
                self.refuse("returns a new leaf that requires grad, or leaves a gradient that has a history")
            elif tensor.requires_grad:
                recording.varying.append(i)
                if [other.slot for other in recording.outputs].count(ref.slot) > 1:
                    self.refuse("returns a tensor that is in the graph and shares memory with a gradient")

    def _record_backward(self, recording: Recording, outputs: list[Tensor]) -> None:
        """Run the backward pass on made-up gradients, keeping the graph for the caller's own."""
        recorder = self.recorder
        holders = {edge_to(x): x for x, _, _ in recorder.holders.values() if x.requires_grad}
        histories = {i: found for i in recording.varying if (found := self._history(outputs[i], holders)) is not None}
        recording.varying, edges = list(histories), {edge: None for found in histories.values() for edge in found}
        roots, inputs = [outputs[i] for i in histories], [holders[edge] for edge in edges if edge in holders]
        recording.inner = [i for i in histories if outputs[i]._node in edges]
        if roots and not inputs:
            self.refuse("returns a tensor whose history starts inside it")
        if roots and (_stored_outputs(recording) & set(recording.inner) or Data in map(type, self.places)):
            self.refuse("keeps a tensor that its result is still to be differentiated through")
        if roots and recording.schedulers:
            self.refuse("steps a scheduler, and returns a tensor that is still to be differentiated")
        if not roots or self.refusal:
            return
        recording.tracked = [recorder.ref(x).slot for x in inputs]
        patterns = [(True,) * len(roots), *[used for used in self.patterns if len(used) == len(roots)]]
        for used in dict.fromkeys(patterns):
            chosen = [root for root, wanted in zip(roots, used, strict=True) if wanted]
            seeds = [root.new_zeros(root.shape) for root in chosen]
            refs, start = tuple(map(recorder.adopt, seeds)), len(recorder.runs)
            try:
                with recorder, self.tracer:
                    grads = propagate_within(chosen, seeds, inputs, False)
            except RuntimeError as error:
                self.refuse(f"returns a tensor that cannot be differentiated: {error}")
                return
            results = tuple(None if grad is None else recorder.ref(grad) for grad in grads)
            recording.backward[used] = Backward(steps_of(recorder.runs[start:]), refs, results)

    def _history(self, root: Tensor, ends: Collection[Edge]) -> dict[Edge, None] | None:
        """The edges behind a result, as far as `ends`. None if a backward pass has spent its graph."""
        seen: dict[Edge, None] = {}
        waiting = [edge_to(root)]
        while waiting:
            node = waiting.pop()
            if isinstance(node, Node) and node not in ends:
                if node.saved is None or (self.recorder.differentiated and _is_outdated(node)):
                    return None
                if node.hooks:
                    self.refuse("leaves a hook on the graph of its result")
                waiting += [edge for edge in dict.fromkeys(node.edges) if edge not in seen]
                seen |= dict.fromkeys(node.edges)
        return seen

    def _seal(self, recording: Recording) -> None:
        guard = self.reach.sealed({(id(live.group), live.key) for live in recording.live})
        for fact in guard.broken():
            changes = fact.changes()
            carried = [change.place for change in changes if change.can_be_carried]
            self.more_places += carried
            if not changes or len(carried) < len(changes):
                settles = bool(changes) and all(change.may_settle or change.can_be_carried for change in changes)
                path, line = fact.source
                self._refuse_at(f"changes `{path}`", line, lasting=line is not None and not settles)
        if self.refusal is None and not self.more_places:
            self.recording = recording


def _stored_outputs(recording: Recording) -> set[int]:
    returned = trees.count_leaves(recording.structure[2][0]) if recording.stores else len(recording.leaves)
    leaves = [x.base if isinstance(x, View) and x.kind == "attached" else x for x in recording.leaves[returned:]]
    return {leaf.position for leaf in leaves if isinstance(leaf, Output)}


def _is_outdated(node: Node) -> bool:
    return any(isinstance(x, Tensor) and x._storage.written > node.sequence for x in node.saved or ())


def _classes_in(structure: trees.Structure) -> set[type]:
    return set() if structure is None else {structure[0]}.union(*map(_classes_in, structure[2]))


def _without_items(result: Any) -> Any:
    leaves: list[Any] = []
    structure = trees.flatten(result, leaves)
    return trees.unflatten(structure, map(value_of, leaves)) if any(isinstance(x, Item) for x in leaves) else result
