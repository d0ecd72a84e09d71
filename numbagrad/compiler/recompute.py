"""Gradients through a compiled call that its backward programs cannot give: it is run again, uncompiled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numbagrad.compiler import trees
from numbagrad.core.backward import propagate_within
from numbagrad.core.modes import enable_grad, is_grad_enabled, no_grad
from numbagrad.core.tensor import Tensor
from numbagrad.runtime import abi

if TYPE_CHECKING:
    from numbagrad.compiler.compiled import Compiled
    from numbagrad.compiler.replay import Replay


class Call:
    """One call of a compiled function whose results are in the graph."""

    def __init__(self, compiled: Compiled, replay: Replay, args: Any, kwargs: Any, tensors: Sequence[Tensor]) -> None:
        self.compiled, self.replay, self.tensors, self.clock = compiled, replay, tensors, abi.state.clock
        self.leaves: list[Any] = []
        self.structure = trees.flatten((args, kwargs), self.leaves)  # the caller may reuse its containers

    def recompute(self, grads: list[Tensor | None], earlier: dict[int, Tensor]) -> list[Tensor | None]:
        replay, create_graph = self.replay, is_grad_enabled()
        self.compiled.learn(tuple([grad is not None for grad in grads]), create_graph)
        values = dict(zip(replay.programs.operands, replay.operands(None, self.tensors)[1:], strict=True))
        rewritten = any(
            isinstance(x, Tensor) and x._storage.written > self.clock + 1
            for slot, x in values.items()
            if slot not in earlier
        )
        if rewritten or any(not source.path.endswith(".grad") for source in replay.recording.guard.broken()):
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
        recording, (args, kwargs) = self.replay.recording, trees.unflatten(self.structure, iter(self.leaves))
        with enable_grad():
            result = self.compiled.uncompiled(*args, **kwargs)
        values = trees.leaves_of(recording.structure, result)
        outputs = {
            leaf.value: value for leaf, value in zip(recording.leaves, values, strict=True) if leaf.kind == "tensor"
        }
        return [outputs[i] for i in recording.varying]


def _put(targets: dict[int, Any], contents: dict[int, Tensor]) -> None:
    for slot, content in contents.items():
        targets[slot].data.copy_(content.detach())
