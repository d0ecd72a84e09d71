"""One call of a function, run for real while it is recorded, and the verdict on whether it can be replayed."""

import gc
from collections.abc import Collection
from typing import Any

from numbagrad.compiler import purity, trees
from numbagrad.compiler.guard import Source
from numbagrad.compiler.reach import Reach
from numbagrad.compiler.recorder import Argument, Fixed, Item, Recorder
from numbagrad.compiler.recording import Backward, Leaf, Recording, Refusal, Used
from numbagrad.compiler.tracer import Tracer
from numbagrad.core.backward import propagate_within
from numbagrad.core.graph import Node
from numbagrad.core.layout import Layout
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.tensor import Tensor, edge_to


def definition_of(function: Any) -> str | None:
    code = getattr(getattr(function, "forward", function), "__code__", None)
    return code and f"{code.co_filename}:{code.co_firstlineno}"


def _state_of(tensor: Tensor) -> tuple[object, ...]:
    return tensor._storage, tensor._offset, tensor._layout, tensor._requires_grad, tensor._node, list(vars(tensor))


class Capture:
    """`result` is what the call returned. Then there is a `recording`, or a `refusal`."""

    def __init__(
        self, function: Any, args: Any, kwargs: Any, arguments: list[Tensor], patterns: Collection[Used]
    ) -> None:
        self.refusal: Refusal | None = None
        self.recording: Recording | None = None
        self.arguments, self.reach = arguments, Reach(self._refuse_at)
        self.tracer = Tracer(self.reach)
        self.recorder = Recorder(arguments, self.reach, self.tracer, self.refuse)
        collecting = gc.isenabled()
        gc.disable()  # a finaliser would look like code of the function's
        try:
            self._run(function, args, kwargs, patterns)
        finally:
            if collecting:
                gc.enable()
            for part in (self.recorder, self.reach):
                vars(part).clear()  # each is in a cycle, and holds tensors

    def refuse(self, cause: str, lasting: bool = True) -> None:
        self._refuse_at(cause, self.tracer.line(), lasting)

    def _refuse_at(self, cause: str, line: str | None, lasting: bool = True) -> None:
        if self.refusal is None or (lasting and not self.refusal.lasting):
            self.refusal = Refusal(cause, line, lasting)

    def _run(self, function: Any, args: Any, kwargs: Any, patterns: Collection[Used]) -> None:
        given: list[Any] = []
        structure = trees.flatten((args, kwargs), given)
        before, mode = list(map(_state_of, self.arguments)), is_grad_enabled()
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
        if trees.flatten((args, kwargs), after) != structure or list(map(id, after)) != list(map(id, given)):
            self.refuse("changes a container among its arguments")
        if before != list(map(_state_of, self.arguments)):
            self.refuse("changes the shape, history or attributes of an argument")
        if any(name in self.reach.names for x in self.arguments for name in vars(x)):
            self.refuse("reads an attribute that was set on a tensor argument")
        if is_grad_enabled() != mode:
            self.refuse("leaves the grad mode changed")
        if self.refusal is None or not self.refusal.lasting:
            self._conclude(result, patterns)

    def _conclude(self, result: Any, patterns: Collection[Used]) -> None:
        recorder, outputs = self.recorder, dict[int, Tensor]()
        recorder.absorb()
        values: list[Any] = []
        structure = trees.flatten(result, values, self._is_new_record)
        leaves = [self._leaf(value, outputs) for value in values]
        grads = self._changed_grads(outputs)
        refs = [recorder.ref(tensor) for tensor in outputs.values()]
        pinned = [(i, x) for i, x in enumerate(self.arguments) if id(x) in self.reach.tensors]
        reached = {key: found.tensor for key, found in self.reach.tensors.items()}
        recording = Recording(
            tuple(recorder.steps),
            recorder.origins,
            {},
            refs,
            structure,
            leaves,
            grads,
            pinned,
            reached,
            recorder.live,
            self.reach.guard,
        )
        self._check_outputs(recording, list(outputs.values()))
        if recording.varying and self.refusal is None:
            self._record_backward(recording, list(outputs.values()), patterns)
        recording.layouts = {slot: tensor._layout for slot, tensor in recorder.tensors.items()}
        self._seal(recording)

    def _is_new_record(self, value: object) -> bool:
        """Whether a result is a plain object that the call made, such as a dataclass or a distribution."""
        plain = hasattr(value, "__dict__") and not callable(value) and not isinstance(value, Tensor | Item)
        bases = type(value).__mro__[:-1]
        simple = all(purity.is_python_class(base) and not vars(base).get("__slots__") for base in bases)
        return plain and simple and not self._was_reached(value)

    def _was_reached(self, value: object) -> bool:
        return (id(value), False) in self.reach.seen or (id(value), True) in self.reach.seen

    def _leaf(self, value: Any, outputs: dict[int, Tensor]) -> Leaf:
        if isinstance(value, Item):
            return Leaf("item", _number(value.tensor, outputs))
        if isinstance(value, Tensor):
            holder = self.recorder.holders.get(id(value))
            if holder is None:
                return Leaf("tensor", _number(value, outputs))
            return Leaf("argument", holder[1].position) if isinstance(holder[1], Argument) else Leaf("constant", value)
        if not isinstance(value, purity.ATOMS) and not self._was_reached(value):
            self.refuse(f"returns a {type(value).__name__}, which cannot be made again")
        return Leaf("constant", value)

    def _changed_grads(self, outputs: dict[int, Tensor]) -> list[tuple[Argument | Fixed, int | None]]:
        changed = []
        for tensor, origin, before in self.recorder.holders.values():
            if tensor._grad is not before:
                changed.append((origin, None if tensor._grad is None else _number(tensor._grad, outputs)))
            if isinstance(origin, Fixed) and (tensor._requires_grad or before is not None) and self._minds_grads():
                self.reach.guard.gradient(self.reach.tensors[id(tensor)].source, tensor, before)
        return changed

    def _minds_grads(self) -> bool:
        """Whether the call may have looked at a `.grad`. A forward pass alone serves whether they are set or not."""
        return self.recorder.differentiated or self.reach.minds_grads

    def _check_outputs(self, recording: Recording, outputs: list[Tensor]) -> None:
        if self.recorder.differentiated and any(x._node for x, _, _ in self.recorder.holders.values()):
            self.refuse("runs a backward pass, and is given a tensor that has a history")
        for i, (tensor, ref) in enumerate(zip(outputs, recording.outputs, strict=True)):
            if not isinstance(recording.origins[ref.slot], Layout):
                self.refuse("returns a view of a tensor that it was given")
            elif vars(tensor) or type(tensor) is not Tensor:
                self.refuse("returns a tensor that has hooks, attributes or a class of its own")
            elif tensor.requires_grad and (tensor._node is None or any(i == output for _, output in recording.grads)):
                self.refuse("returns a new leaf that requires grad, or leaves a gradient that has a history")
            elif tensor.requires_grad:
                recording.varying.append(i)
                if [other.slot for other in recording.outputs].count(ref.slot) > 1:
                    self.refuse("returns two views of one tensor that is in the graph")

    def _record_backward(self, recording: Recording, outputs: list[Tensor], patterns: Collection[Used]) -> None:
        """Run the backward pass on made-up gradients, keeping the graph for the caller's own."""
        recorder = self.recorder
        holders = [x for x, _, _ in recorder.holders.values() if x.requires_grad]
        sources = {i: self._inputs_of(outputs[i], holders) for i in recording.varying}
        recording.varying = [i for i, found in sources.items() if found is not None]
        roots = [outputs[i] for i in recording.varying]
        inputs = list({id(x): x for found in sources.values() for x in found or ()}.values())
        if roots and not inputs:
            self.refuse("returns a tensor whose history starts inside it")
        if not roots or self.refusal:
            return
        recording.tracked = [recorder.ref(x).slot for x in inputs]
        for used in dict.fromkeys([(True,) * len(roots), *[used for used in patterns if len(used) == len(roots)]]):
            chosen = [root for root, wanted in zip(roots, used, strict=True) if wanted]
            seeds = [root.new_zeros(root.shape) for root in chosen]
            refs, start = tuple(map(recorder.adopt, seeds)), len(recorder.steps)
            try:
                with recorder, self.tracer:
                    grads = propagate_within(chosen, seeds, inputs, False)
            except RuntimeError as error:
                self.refuse(f"returns a tensor that cannot be differentiated: {error}")
                return
            found = tuple(None if grad is None else recorder.ref(grad) for grad in grads)
            recording.backward[used] = Backward(tuple(recorder.steps[start:]), refs, found)

    def _inputs_of(self, root: Tensor, candidates: list[Tensor]) -> list[Tensor] | None:
        """The tensors from outside that a result depends on. None if a backward pass has spent its graph."""
        inputs, used = {edge_to(x): x for x in candidates}, []
        seen, waiting = set[object](), [edge_to(root)]
        while waiting:
            edge = waiting.pop()
            if edge is None or edge in seen:
                continue
            seen.add(edge)
            if edge in inputs:
                used.append(inputs[edge])
            elif isinstance(edge, Node):
                if edge.saved is None or (self.recorder.differentiated and _is_outdated(edge)):
                    return None
                if edge.hooks:
                    self.refuse("leaves a hook on the graph of its result")
                waiting += edge.edges
        return used

    def _seal(self, recording: Recording) -> None:
        guard = self.reach.sealed({(id(live.group), live.key) for live in recording.live})
        for source in guard.broken():
            if not source.path.endswith(".grad"):
                self._refuse_at(f"changes `{source.path}`", source.line, lasting=source.line is not None)
        if self.refusal is None:
            self.recording = recording


def _is_outdated(node: Node) -> bool:
    return any(isinstance(x, Tensor) and x._storage.written > node.sequence for x in node.saved or ())


def _number(tensor: Tensor, outputs: dict[int, Tensor]) -> int:
    outputs.setdefault(id(tensor), tensor)
    return list(outputs).index(id(tensor))


def _classes_in(structure: trees.Structure) -> set[type]:
    return set() if structure is None else {structure[0]}.union(*map(_classes_in, structure[2]))


def _without_items(result: Any) -> Any:
    leaves: list[Any] = []
    structure = trees.flatten(result, leaves)
    if not any(isinstance(leaf, Item) for leaf in leaves):
        return result
    return trees.unflatten(structure, (leaf.value if isinstance(leaf, Item) else leaf for leaf in leaves))
