"""Gradients through a compiled call that its backward programs cannot give: it is run again, uncompiled."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numbagrad.compiler import trees
from numbagrad.compiler.leaves import Output, View
from numbagrad.compiler.places import Place, contents, store
from numbagrad.core.backward import propagate_within
from numbagrad.core.modes import enable_grad, is_grad_enabled, no_grad
from numbagrad.core.tensor import Tensor
from numbagrad.runtime import abi

if TYPE_CHECKING:
    from numbagrad.compiler.compiled import Compiled
    from numbagrad.compiler.replay import Replay


class _InnerHooks(OrderedDict[Any, Any]):
    """The hooks of a result that another is computed from. Its own node sees only a part of its gradient."""

    incomplete = True

    def values(self) -> Any:
        return ()


class Call:
    """One call of a compiled function whose results are in the graph."""

    def __init__(
        self, compiled: Compiled, replay: Replay, given: Any, places: Sequence[Place], tensors: Sequence[Tensor]
    ) -> None:
        """`given` is the arguments, the keywords, and the contents of the places."""
        self.compiled, self.replay, self.places, self.clock = compiled, replay, places, abi.state.clock
        self.hooks: dict[int, _InnerHooks] = {}
        leaves: list[Any] = []
        self.structure = trees.flatten(given, leaves)  # the caller may reuse its containers
        # The result of the call before, if it is only overwritten or detached, must not keep that call alive.
        cut = {id(x): x.detach() for i, x in enumerate(tensors) if x._node and i not in replay.tracked_arguments}
        self.leaves, self.tensors = ([cut.get(id(x), x) for x in part] if cut else part for part in (leaves, tensors))

    def take_hooks(self, outputs: Sequence[Any]) -> None:
        for position in self.replay.recording.inner:
            self.hooks[position] = outputs[position]._node.hooks = _InnerHooks()

    def recompute(self, grads: list[Tensor | None], earlier: dict[int, Tensor]) -> list[Tensor | None]:
        replay, create_graph = self.replay, is_grad_enabled()
        if any(self.hooks.values()):
            self.compiled.give_up_gradients("has a hook put on a result that another result is computed from")
        elif create_graph:
            self.compiled.give_up_gradients("is differentiated with create_graph=True from outside")
        else:
            self.compiled.learn(tuple([grad is not None for grad in grads]))
        operands = replay.changing_operands(self.tensors) + replay.bound[1]
        values = dict(zip(replay.programs.operands, operands, strict=True))
        rewritten = any(
            isinstance(x, Tensor) and x._storage.written > self.clock + 1
            for slot, x in values.items()
            if slot not in earlier
        )
        if rewritten or replay.recording.guard.broken():
            raise RuntimeError(
                "this backward pass has to run a compiled function again, but a tensor or a Python value that the "
                "function read has been modified since"
            )
        with no_grad():
            later = {slot: values[slot].clone() for slot in earlier}
        try:
            _put(values, earlier)
            roots = self._run_again()
        finally:
            _put(values, later)
        used = [(root, grad) for root, grad in zip(roots, grads, strict=True) if grad is not None]
        inputs = [values[slot] for slot in replay.recording.tracked]
        return propagate_within([root for root, _ in used], [grad for _, grad in used], inputs, create_graph)

    def _run_again(self) -> list[Tensor]:
        """The results that are in the graph."""
        recording, (args, kwargs, state) = self.replay.recording, trees.unflatten(self.structure, iter(self.leaves))
        later = contents(self.places)
        try:
            store(self.places, state)
            with enable_grad():
                result = self.compiled.uncompiled(*args, **kwargs)
            made = (result, contents(recording.stores)) if recording.stores else result
        finally:
            store(self.places, later)
        outputs = {}
        for leaf, value in zip(recording.leaves, trees.leaves_of(recording.structure, made), strict=True):
            if isinstance(leaf, Output):
                outputs[leaf.position] = value
            elif isinstance(leaf, View) and leaf.kind == "attached" and isinstance(leaf.base, Output):
                outputs[leaf.base.position] = value._base
        for position, hooks in self.hooks.items():
            outputs[position].grad_fn.hooks = OrderedDict(hooks.items())
        return [outputs[i] for i in recording.varying]


def _put(targets: dict[int, Any], contents: dict[int, Tensor]) -> None:
    for slot, content in contents.items():
        targets[slot].data.copy_(content.detach())
