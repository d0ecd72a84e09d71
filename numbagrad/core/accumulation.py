"""Adding gradients to `.grad`, which threads that run backward passes at once may share."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numbagrad.core.layout import Layout, SparseLayout
from numbagrad.core.ownership import is_private
from numbagrad.core.tensor import Tensor

# The hooks to call as a pass ends. Several leaves may share one, under the same key.
Finishing: TypeAlias = dict[object, Callable[[], object]]


def _new_lock() -> None:
    """A forked child lacks the thread that may have held the old one."""
    global lock
    lock = threading.RLock()


lock: threading.RLock  # held while any `.grad` is added to, since a large sum lets other threads run
_new_lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)


def accumulate(targets: Sequence[Tensor] | None, create: bool, finishing: Finishing, found: dict[Any, Tensor]) -> None:
    """Move gradients out of `found` into each tensor's `.grad`, and run its hooks or add them to `finishing`."""
    with lock:
        for tensor in list(found) if targets is None else targets:
            if (edge := tensor._node or tensor) not in found:
                continue
            private, grad = is_private(found, edge), found.pop(edge)
            if not tensor._requires_grad or (tensor._node and tensor._node.retains):
                continue
            if grad._layout is not tensor._layout:
                grad = conform(grad, tensor._layout)
            if (total := tensor._grad) is None:
                tensor._grad = _as_grad_of(tensor, grad, private)
            elif create or SparseLayout in (type(total._layout), type(grad._layout)):
                tensor._grad = total + grad
            else:
                total.add_(grad)
            if tensor._accumulated:
                _after_accumulation(tensor._accumulated, finishing)


def _after_accumulation(hooks: dict[object, Callable[[], object]], finishing: Finishing) -> None:
    lock.release()  # a hook may wait for another thread's pass
    try:
        for key, hook in list(hooks.items()):
            if isinstance(key, int):
                hook()
            else:
                finishing[key] = hook
    finally:
        lock.acquire()


def retain(tensor: Tensor, grad: Tensor) -> None:
    """Add to the `.grad` of a non-leaf tensor."""
    with lock:
        tensor._grad = grad.clone() if tensor._grad is None else tensor._grad + grad


def conform(grad: Tensor, layout: Layout) -> Tensor:
    """Undo broadcasting and promotion."""
    if grad._layout.shape != layout.shape:
        grad = grad.sum_to_size(layout.shape)
    return grad if grad._layout.dtype is layout.dtype else grad.to(layout.dtype)


def _as_grad_of(leaf: Tensor, grad: Tensor, private: bool) -> Tensor:
    """A gradient that nothing else can see, laid out as its leaf is. It is copied only if it has to be."""
    layout = grad._layout
    if type(layout) is SparseLayout:
        return grad.clone()
    alike = leaf._layout.contiguous if layout.contiguous else layout is leaf._layout and layout.dense
    if private and alike and not grad._requires_grad:
        return grad if grad._base is None else grad.detach()
    strides = leaf._layout.strides if leaf._layout.dense else None
    return grad.new_empty_strided(leaf._layout.shape, strides).copy_(grad)
