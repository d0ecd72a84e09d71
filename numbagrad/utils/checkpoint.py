"""Trading time for memory: a region of the graph drops what it saved, and runs again when backward reaches it."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from numbagrad.autograd import trees
from numbagrad.autograd.function import Function
from numbagrad.autograd.reverse import backward
from numbagrad.compat import stand_ins
from numbagrad.core import observer, overrides
from numbagrad.core.backward import has_targets
from numbagrad.core.device import check_device
from numbagrad.core.graph import Edge, Gradients, Needs, Node
from numbagrad.core.modes import enable_grad, is_grad_enabled
from numbagrad.core.plans.plan import Plan
from numbagrad.core.saved import saved_values
from numbagrad.core.tensor import Tensor, edge_to
from numbagrad.ops.random.generator import fork_rng, state_of
from numbagrad.runtime import abi

Result = TypeVar("Result")
_Manager = contextlib.AbstractContextManager[object]

__effects__ = "guarded"


class CheckpointError(RuntimeError):
    """A checkpointed function did something else when it ran again."""


def _tensors(tree: object) -> list[Tensor]:
    return [leaf for leaf in trees.leaves(tree) if isinstance(leaf, Tensor)]


def _outline(nodes: list[Node]) -> list[object]:
    return [(node.name(), [layout and layout.shape for layout in node.derivative.layouts]) for node in nodes]


class _Recomputed(Exception):
    """Ends a second call, which has made all that backward needs."""


class _Collector(observer.Observer):
    """Lists a call's nodes that save tensors, and the leaves that it reads. It stops the call at `enough` nodes."""

    computes = True

    def __init__(self, enough: int | None = None) -> None:
        self.start, self.enough = abi.state.clock, enough
        self.nodes: list[Node] = []
        self.leaves: list[Tensor] = []
        self.seen: set[Edge] = {None}

    def __call__(self, plan: Plan, operands: tuple[object, ...]) -> object:
        before = abi.state.clock
        results = super().__call__(plan, operands)
        if abi.state.clock != before:
            self.add_history(results)
            self.stop_if_done()
        return results

    def recorded(self, node: Node) -> None:
        super().recorded(node)
        self.add([node])
        self.stop_if_done()

    def add_history(self, results: object) -> None:
        self.add([edge_to(x) for x in _tensors(results)])

    def add(self, waiting: list[Edge]) -> None:
        while waiting:
            if (edge := waiting.pop()) in self.seen:
                continue
            self.seen.add(edge)
            if isinstance(edge, Tensor):
                self.leaves.append(edge)
            elif edge is not None and edge.sequence > self.start:
                waiting += edge.edges
                if any(isinstance(value, Tensor) for value in edge.saved or ()):
                    self.nodes.append(edge)

    def stop_if_done(self) -> None:
        if len(self.nodes) == self.enough:
            raise _Recomputed


@contextlib.contextmanager
def _drawing_from(rng_state: Tensor | None) -> Iterator[None]:
    with contextlib.nullcontext() if rng_state is None else fork_rng():
        if rng_state is not None:
            state_of(None).copy_(rng_state)
        yield


class _Region(Generic[Result]):
    """A call of a function. In place of its tensors, each of the call's nodes saves this."""

    def __init__(
        self, call: Callable[[], Result], arguments: list[Tensor], rng_state: Tensor | None, early_stop: bool
    ) -> None:
        self.call, self.sources, self.rng_state, self.early_stop = call, arguments, rng_state, early_stop
        self.again: _Manager = contextlib.nullcontext()
        self.modes = overrides.as_now()
        self.twins: dict[int, dict[int, Node]] = {}  # for each thread that runs a backward pass

    def run(self) -> Result:
        versions = [x._version for x in self.sources]
        with _Collector() as found:
            found.add_history(result := self.call())
        self.sources, self.versions = self.sources + found.leaves, versions + [x._version for x in found.leaves]
        self.outline = _outline(found.nodes)
        for index, node in enumerate(found.nodes):
            if node.saved:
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
        found = _Collector(len(self.outline) if self.early_stop else None)
        with _drawing_from(self.rng_state), enable_grad(), self.modes, self.again, found:  # noqa: SIM117
            with contextlib.suppress(_Recomputed):
                found.add_history(self.call())
        if (outline := _outline(found.nodes)) != self.outline:
            raise CheckpointError(f"checkpoint() recorded {self.outline} at first, but then {outline}")
        return found.nodes


def _differentiate(index: int, needs: Needs, grad: object, region: _Region[object]) -> Gradients:
    twin, create_graph = region.twin(index), is_grad_enabled()
    saved = saved_values(twin, twin.saved, create_graph)
    if not create_graph:
        twin.saved = None
    return twin.derivative.rule(needs, grad, *saved)


class CheckpointFunction(Function):
    """The reentrant kind: one node, whose rule calls the function again and runs a backward pass of its own."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
        if not any(ctx.needs_input_grad):
            warnings.warn("no input of checkpoint() requires grad, so nothing in it gets a gradient", stacklevel=4)
        ctx.function, ctx.rng_state = function, state_of(None).clone() if preserve_rng_state else None
        ctx.modes = overrides.as_now()
        ctx.constants = [None if isinstance(x, Tensor) else x for x in args]
        ctx.save_for_backward(*[x if isinstance(x, Tensor) else None for x in args])
        return function(*args)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if has_targets():
            raise RuntimeError("checkpoint() needs use_reentrant=False for grad(), and for backward() with `inputs`")
        args = [
            constant if x is None else x.detach().requires_grad_(x.requires_grad)
            for x, constant in zip(ctx.saved_tensors, ctx.constants, strict=True)
        ]
        with _drawing_from(ctx.rng_state), enable_grad(), ctx.modes:
            results = trees.as_tuple(ctx.function(*args))
        used = [i for i, y in enumerate(results) if isinstance(y, Tensor) and y.requires_grad]
        if not used:
            raise RuntimeError("no result of the checkpointed function requires grad, so it has no backward pass")
        backward([results[i] for i in used], [grads[i] for i in used])
        return None, None, *[x.grad if isinstance(x, Tensor) else None for x in args]


def get_device_states(*args: object) -> tuple[list[int], list[Tensor]]:
    """The accelerators that these tensors are on, and their generators' states: there are none."""
    return [], []


def set_device_states(devices: Iterable[int], states: Iterable[Tensor], *, device_type: str | None = None) -> None:
    """Restore what `get_device_states` gave."""
    for index in devices:
        check_device(index)


def _is_reentrant(use_reentrant: bool | None) -> bool:
    if use_reentrant is None:
        warnings.warn("pass use_reentrant explicitly: it is True by default, but False is recommended", stacklevel=3)
    return use_reentrant is None or use_reentrant


def checkpoint(
    function: Callable[..., Result],
    *args: object,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[_Manager, _Manager]] | None = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: object,
) -> Result:
    """`function(*args, **kwargs)`, keeping only its arguments for the backward pass, which calls it again.

    The second call draws the same random numbers if `preserve_rng_state`. Unless `use_reentrant` is False, the first is
    under `no_grad`, the result has a gradient only if one of `args` has, and the other options do not apply.

    `context_fn` gives a context manager for each of the two calls. With `early_stop`, the second ends at the last op
    that saves a tensor. Other ops or shapes in it are an error, whatever `determinism_check` and `debug` are.

    >>> from numbagrad.utils.checkpoint import checkpoint
    >>> x = numbagrad.tensor(2.0, requires_grad=True)
    >>> checkpoint(lambda x: x * x * x, x, use_reentrant=False).backward()
    >>> x.grad
    tensor(12.)
    """
    if _is_reentrant(use_reentrant):
        if kwargs:
            raise ValueError(f"checkpoint() passes keywords on only if use_reentrant=False: {', '.join(kwargs)}")
        if context_fn or debug:
            raise ValueError("`context_fn` and `debug` need use_reentrant=False")
        return CheckpointFunction.apply(function, preserve_rng_state, *args)
    if determinism_check not in ("default", "none"):
        raise ValueError(f"determinism_check should be 'default' or 'none', but got {determinism_check!r}")
    first, again = context_fn() if context_fn else (contextlib.nullcontext(), contextlib.nullcontext())
    with first:
        if not is_grad_enabled():
            return function(*args, **kwargs)
        rng_state = state_of(None).clone() if preserve_rng_state else None
        region = _Region(functools.partial(function, *args, **kwargs), _tensors((args, kwargs)), rng_state, early_stop)
        region.again = again
        return region.run()


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    **kwargs: Any,
) -> Any:
    """Pass `input` through the functions in turn, with a `checkpoint` around each of `segments` runs but the last.

    The runs are equally long, and the last also takes what is left over. `kwargs` are options of `checkpoint`.
    """
    layers, use_reentrant = list(functions), _is_reentrant(use_reentrant)
    if not 1 <= segments <= len(layers):
        raise ValueError(f"cannot cut {len(layers)} functions into {segments} segments")
    size = len(layers) // segments

    def run(start: int, stop: int | None, x: object) -> object:
        return functools.reduce(lambda value, layer: layer(value), layers[start:stop], x)

    for start in range(0, size * (segments - 1), size):
        input = checkpoint(run, start, start + size, input, use_reentrant=use_reentrant, **kwargs)
    return run(size * (segments - 1), None, input)


stand_ins.supply(__name__)
