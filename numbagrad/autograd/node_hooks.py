"""Hooks on a `grad_fn`, which see the gradients of one op's results and operands."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from numbagrad.autograd.handles import Hooks, RemovableHandle, add_hook
from numbagrad.autograd.hooks import producer, unexpanded
from numbagrad.core import observer
from numbagrad.core.accumulation import conform
from numbagrad.core.graph import AROUND, Derivative, Needs, Node, Rule
from numbagrad.core.tensor import Tensor

Grads = tuple[Any, ...]

# The ops that PyTorch also records as one node, so that a hook's `grad_input` can match its own. The key is how many
# operands that node has, which are the first of ours.
_COUNTS = {
    1: """abs clone cos elu exp flatten gelu hardsigmoid hardswish hardtanh leaky_relu log log_softmax max_pool mean
        mish neg permute relu resample reshape sigmoid silu sin softmax softplus sqrt squeeze sum tanh transpose
        unsqueeze""",
    2: "add div dropout mul sub",
    3: "batch_norm convolution group_norm layer_norm transposed_convolution",
}
_OPERANDS = {name: range(count) for count, names in _COUNTS.items() for name in names.split()}


def _operands_shown(derivative: Derivative) -> Sequence[int] | None:
    """Which of our operands PyTorch's node has, in its order. None if it has others."""
    name = derivative.name
    shown: Sequence[int] | None = _OPERANDS.get(name)
    if derivative.foreign or name in ("cat", "stack"):
        shown = [i for i, is_tensor in enumerate(derivative.tensors) if is_tensor]
    elif name == "batch_norm" and len(derivative.layouts) == 5:  # in evaluation, the statistics come before the weight
        shown = 0, 3, 4
    return shown if shown is not None and all(i in shown for i, _ in derivative.tracked) else None


class _Unmatched:
    """In place of a `grad_input` that would not be PyTorch's. A hook may still use `grad_output`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _refuse(self, *_: object) -> NoReturn:
        raise NotImplementedError(
            f"numbagrad does not support reading or replacing grad_input in a hook on {self.name}, as PyTorch's graph "
            "has other nodes there: use Module.register_full_backward_hook or Tensor.register_hook"
        )

    __getitem__ = __iter__ = __len__ = _refuse


def _through(hooks: Hooks, grads: Any, *others: Grads) -> Any:
    for hook in list(hooks.values()):
        changed = hook(grads, *others)
        if changed is None or changed is grads:
            continue
        if len(changed) != len(grads):
            raise RuntimeError(f"a hook was given {len(grads)} gradients, but returned {len(changed)}")
        for old, new in zip(grads, changed, strict=True):
            if new is not None and (old is None or (new.shape, new.dtype) != (old.shape, old.dtype)):
                raise RuntimeError("a hook must keep each gradient's shape and dtype, and leave a None as it is")
        grads = tuple(changed)
    return grads


def _visible(grads: Sequence[Tensor | None]) -> Grads:
    return tuple([None if grad is None else unexpanded(grad) for grad in grads])


def _transposed(grad: Tensor | None) -> Tensor | None:
    return None if grad is None else grad.t()


class _NodeHooks:
    """What a node runs around its rule."""

    def __init__(self, node: Node) -> None:
        self.derivative, self.name = node.derivative, node.name()
        self.before: Hooks = OrderedDict()
        self.after: Hooks = OrderedDict()

    def __call__(self, rule: Rule, needs: Needs, grad: Any, *saved: Any) -> Sequence[Any]:
        derivative = self.derivative
        outputs = _through(self.before, _visible(grad if derivative.ports else [grad]))
        grad, linear = list(outputs) if derivative.ports else outputs[0], derivative.name == "linear"
        if linear and grad is not None and grad.ndim > 2:  # PyTorch's last node here reshapes a matrix
            (rows,) = _through(self.after, (grad.flatten(0, -2),), outputs)
            return () if rows is None else rule(needs, rows.reshape(grad.shape), *saved)
        parts: list[Any] = [None] * len(needs)
        found = rule(needs, grad, *saved) if grad is not None or derivative.foreign else ()
        for i, (part, layout) in enumerate(zip(found, derivative.layouts, strict=False)):
            if needs[i] and part is not None and layout:
                parts[i] = unexpanded(conform(part, layout))
        if linear and grad is not None:
            return self._after_linear(parts, outputs)
        shown = _operands_shown(derivative)
        inputs = _through(
            self.after, _Unmatched(self.name) if shown is None else tuple(parts[i] for i in shown), outputs
        )
        for position, i in enumerate(shown or ()):
            parts[i] = inputs[position]
        return parts

    def _after_linear(self, parts: list[Tensor | None], outputs: Grads) -> Grads:
        """PyTorch's node is `addmm(bias, x, weight.T)`, or `mm` if there is no bias."""
        x, weight, bias = parts
        shown = (bias, x, _transposed(weight)) if self.derivative.tensors[2] else (x, _transposed(weight))
        *biases, x, weight = _through(self.after, shown, outputs)
        return x, _transposed(weight), *biases


def _hooks_of(node: Node) -> _NodeHooks:
    observer.unreplayable("puts a hook on a grad_fn")
    node = producer(node)[0]
    if node.hooks is None:
        node.hooks = OrderedDict()
    hooks: Any = node.hooks.setdefault(AROUND, _NodeHooks(node))
    return hooks


def register_prehook(self: Node, hook: Callable[[Grads], Grads | None]) -> RemovableHandle:
    """Call `hook(grad_outputs)` before this node's step. It may return replacements."""
    return add_hook(_hooks_of(self).before, hook)


def register_hook(self: Node, hook: Callable[[Grads, Grads], Grads | None]) -> RemovableHandle:
    """Call `hook(grad_inputs, grad_outputs)` after this node's step. It may return new `grad_inputs`."""
    return add_hook(_hooks_of(self).after, hook)


Node.register_prehook, Node.register_hook = register_prehook, register_hook  # type: ignore[attr-defined]
