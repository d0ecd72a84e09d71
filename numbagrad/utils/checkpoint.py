"""Trading time for memory: a region of the graph drops what it saved, and runs again when backward reaches it."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from numbagrad.autograd import trees
from numbagrad.autograd.jacobians import history
from numbagrad.core import observer
from numbagrad.core.backward import saved_values
from numbagrad.core.graph import Needs, Node
from numbagrad.core.modes import enable_grad, is_grad_enabled, no_grad
from numbagrad.core.tensor import Tensor
from numbagrad.ops.generator import fork_rng, state_of
from numbagrad.runtime import abi

__effects__ = "guarded"


class CheckpointError(RuntimeError):
    """A checkpointed function did something else when it ran again."""


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in trees.leaves(tree) if isinstance(leaf, Tensor)]


def _outline(nodes: list[Node]) -> list[Any]:
    return [(node.name(), [layout and layout.shape for layout in node.derivative.layouts]) for node in nodes]


class _Region:
    """A call of a function. In place of its tensors, each of the call's nodes saves this."""

    def __init__(self, call: Callable[[], Any], arguments: list[Tensor], preserve_rng_state: bool) -> None:
        self.call, self.sources = call, arguments
        self.rng_state = state_of(None).clone() if preserve_rng_state else None
        self.again: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        self.twins: dict[int, dict[int, Node]] = {}  # for each thread that runs a backward pass

    def _record(self) -> tuple[Any, list[Node], list[Tensor]]:
        """The result, the nodes behind it that save tensors, and the leaves that it reads."""
        start, token = abi.state.clock, observer.uncompiled.set(True)  # both calls must make the same ones
        try:
            result = self.call()
        finally:
            observer.uncompiled.reset(token)
        edges = list(history(_tensors(result), start))
        nodes = [edge for edge in edges if isinstance(edge, Node) and edge.sequence > start and edge.saved]
        return result, nodes, [edge for edge in edges if isinstance(edge, Tensor)]

    def run(self) -> Any:
        versions = [x._version for x in self.sources]
        result, nodes, leaves = self._record()
        self.sources, self.versions = self.sources + leaves, versions + [x._version for x in leaves]
        self.outline = _outline(nodes)
        for index, node in enumerate(nodes):
            node.derivative = node.derivative.with_rule(functools.partial(_differentiate, index))
            node.derivative.origins, node.saved = (), (self,)
        return result

    def twin(self, index: int) -> Node:
        """A node's counterpart in a second call. Each is handed out once, so that its tensors are freed once used."""
        thread = threading.get_ident()
        if index not in self.twins.get(thread, ()):
            self.twins[thread] = dict(enumerate(self._repeat()))
        return self.twins[thread].pop(index)

    def _repeat(self) -> list[Node]:
        for x, version in zip(self.sources, self.versions, strict=True):
            if x._version != version:
                raise RuntimeError(f"a {x._layout} input of checkpoint() has been modified by an inplace operation")
        with contextlib.ExitStack() as stack, enable_grad(), self.again:
            if self.rng_state is not None:
                stack.enter_context(fork_rng())
                state_of(None).copy_(self.rng_state)
            nodes = self._record()[1]
        if _outline(nodes) != self.outline:
            raise CheckpointError(f"checkpoint() recorded {self.outline} at first, but then {_outline(nodes)}")
        return nodes


def _differentiate(index: int, needs: Needs, grad: Any, region: _Region) -> Any:
    twin, create_graph = region.twin(index), is_grad_enabled()
    saved = saved_values(twin, twin.saved, create_graph)
    if not create_graph:
        twin.saved = None
    return twin.derivative.rule(needs, grad, *saved)


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], Any] | None = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, keeping only its arguments for the backward pass, which calls it again.

    The second call draws the same random numbers if `preserve_rng_state`. `context_fn` gives a context manager for
    each of the two calls. Both run to the end, whatever `early_stop` is, and a difference between them is always
    reported in full. With `use_reentrant=True`, the result has a gradient only if one of `args` has, as in PyTorch.
    """
    if determinism_check not in ("default", "none"):
        raise ValueError(f"determinism_check should be 'default' or 'none', but got {determinism_check!r}")
    if not is_grad_enabled():
        return function(*args, **kwargs)
    if use_reentrant and not any(isinstance(x, Tensor) and x.requires_grad for x in args):
        warnings.warn("None of the inputs have requires_grad=True. Gradients will be None", stacklevel=2)
        with no_grad():
            return function(*args, **kwargs)
    region = _Region(functools.partial(function, *args, **kwargs), _tensors((args, kwargs)), preserve_rng_state)
    first, region.again = context_fn() if context_fn else (region.again, region.again)
    with first:
        return region.run()


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    **kwargs: Any,
) -> Any:
    """Call functions one after another, with a checkpoint around each segment of them but the last."""
    layers = list(functions)
    if not 1 <= segments <= len(layers):
        raise ValueError(f"cannot cut {len(layers)} functions into {segments} segments")
    size = len(layers) // segments

    def run(start: int, stop: int | None, x: Any) -> Any:
        return functools.reduce(lambda value, layer: layer(value), layers[start:stop], x)

    for start in range(0, size * (segments - 1), size):
        input = checkpoint(run, start, start + size, input, use_reentrant=use_reentrant, **kwargs)
    return run(size * (segments - 1), None, input)
