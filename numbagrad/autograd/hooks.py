"""Users' code in the backward pass, and their view of the graph: hooks, `retain_grad` and `next_functions`."""

import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

from numbagrad.autograd.handles import RemovableHandle, add_hook
from numbagrad.core.accumulation import retain
from numbagrad.core.graph import RETAIN, Edge, Node
from numbagrad.core.tensor import Tensor
from numbagrad.ops.registry import method, publish_as


def unexpanded(grad: Tensor) -> Tensor:
    """A gradient fit for users' code, which may `view` it or write to it."""
    layout = grad._layout
    return grad.contiguous() if not layout.contiguous and layout.span and layout.expanded else grad


def _hooks_of(tensor: Tensor) -> OrderedDict[Any, Any]:
    if not tensor.requires_grad:
        raise RuntimeError("this tensor does not require grad, so a hook on its gradient would never run")
    owner, name = (tensor._node, "hooks") if tensor._node else (tensor, "_hooks")
    if getattr(owner, name) is None:
        setattr(owner, name, OrderedDict())
    return getattr(owner, name)


@method()
def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call `hook(grad)` whenever this tensor's gradient is complete. It may return a replacement.

    The handle's `remove()` takes the hook away.

    >>> x = numbagrad.ones(2, requires_grad=True)
    >>> handle = x.register_hook(lambda grad: grad * 3)
    >>> x.sum().backward()
    >>> x.grad.tolist()
    [3.0, 3.0]
    """

    def call(grad: Tensor) -> Tensor:
        changed = hook(grad := unexpanded(grad))
        return grad if changed is None else changed  # the hook may have written to the copy

    hooks = _hooks_of(self)
    handle = add_hook(hooks, call)
    if RETAIN in hooks:
        hooks.move_to_end(RETAIN)  # it stays last, to keep what the others return
    return handle


def hooks_after_accumulation(leaf: Tensor) -> OrderedDict[Any, Any]:
    """The hooks that `backward` calls once it has added to a leaf's `.grad`.

    One under a key that is not an int is called as the pass ends, and only once if several leaves have that key.
    """
    if not leaf.requires_grad or not leaf.is_leaf:
        raise RuntimeError("a hook that follows the update of .grad needs a leaf tensor that requires grad")
    if leaf._accumulated is None:
        leaf._accumulated = OrderedDict()
    return leaf._accumulated


@method()
def register_post_accumulate_grad_hook(self: Tensor, hook: Callable[[Any], None]) -> RemovableHandle:
    """Call `hook(self)` as soon as a backward pass has added to this leaf's `.grad`."""
    leaf = weakref.ref(self)
    return add_hook(hooks_after_accumulation(self), lambda: hook(leaf()))


@method()
def retain_grad(self: Tensor) -> None:
    """Fill in `.grad` during `backward`, although this is not a leaf."""
    if not self.requires_grad:
        raise RuntimeError("this tensor does not require grad, so it has no gradient to retain")
    owner = weakref.ref(self)

    def keep(grad: Tensor) -> None:
        if (tensor := owner()) is not None:
            retain(tensor, grad)

    if self._node:
        _hooks_of(self)[RETAIN] = keep


def _retains_grad(self: Tensor) -> bool:
    """Whether this tensor is not a leaf, and `retain_grad` has been called on it."""
    return self._node is not None and self._node.retains


class AccumulateGrad(NamedTuple):
    """A leaf, as `next_functions` shows it."""

    variable: Tensor
    next_functions: tuple[()] = ()

    def name(self) -> str:
        """PyTorch's name for the node of a leaf."""
        return "torch::autograd::AccumulateGrad"

    def __repr__(self) -> str:
        return f"<AccumulateGrad object at {id(self.variable):#x}>"


def producer(node: Node) -> tuple[Node, int]:
    """The node of the op that made a result, and which of its results that is."""
    shared = node.edges[0] if node.edges else None
    if isinstance(shared, Node) and node.derivative in (ports := shared.derivative.ports or ()):
        return shared, ports.index(node.derivative)
    return node, 0


def _next_function(edge: Edge) -> tuple[Node | AccumulateGrad | None, int]:
    if isinstance(edge, Node):
        return producer(edge)
    return None if edge is None else AccumulateGrad(edge), 0


def _next_functions(node: Node) -> tuple[tuple[Node | AccumulateGrad | None, int], ...]:
    """For each operand, its node or None, and which of that node's results it is."""
    return tuple(map(_next_function, producer(node)[0].edges))


publish_as("retains_grad", property(_retains_grad), function=False)
Node.next_functions = property(_next_functions)  # type: ignore[attr-defined]
