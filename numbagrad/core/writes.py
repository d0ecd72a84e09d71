"""In-place writes that need more than a kernel: those that autograd tracks, and those whose operands overlap."""

import functools
from typing import Any

from numbagrad.core.graph import Derivative, Needs, Node
from numbagrad.core.layout import Layout
from numbagrad.core.plans.plan import Runnable
from numbagrad.core.tensor import Tensor, derive_from_base, edge_to, replace_node
from numbagrad.runtime import abi


def _check_write(plan: Runnable, operands: tuple[Any, ...]) -> Any:
    """Raise, or make the write from copies of the operands that it would overwrite, or return None to go ahead."""
    target, *others = operands
    if plan.derivative:
        check_history(target)
        # The views in between may not hold all the elements of this one: `as_strided` can reach past its input.
        if target._base is not None and target._node and target._node.edges[0] is not target._base._node:
            derive_from_base(target)
    unsafe = [isinstance(other, Tensor) and _is_overwritten(plan, target, other) for other in others]
    if not any(unsafe):
        return None
    assert plan.repeat
    return plan.repeat(target, *[other.clone() if copy else other for other, copy in zip(others, unsafe, strict=True)])


def check_history(target: Tensor) -> None:
    base = target._base
    if target._requires_grad and target._node is None:
        raise RuntimeError("a leaf Variable that requires grad is being used in an in-place operation.")
    if base is not None and base._requires_grad and base._node is None:
        raise RuntimeError("a view of a leaf Variable that requires grad is being used in an in-place operation.")
    if target._base_node is False:
        raise RuntimeError("A view was created in no_grad mode and is being modified inplace with grad mode enabled.")


def _is_overwritten(plan: Runnable, target: Tensor, other: Tensor) -> bool:
    distance = other.data_ptr() - target.data_ptr()
    if not -other._layout.span < distance < target._layout.span or not target.numel() or not other.numel():
        return False
    if distance == 0 and other._layout.span == target._layout.span and _moves(other._layout) == _moves(target._layout):
        return not plan.elementwise or plan.derivative is not None
    if target._layout.dense and other._layout.dense:
        raise RuntimeError(
            "unsupported operation: some elements of the input tensor and the written-to tensor refer to a single "
            "memory location. Please clone() the tensor before performing the operation."
        )
    return True


def _moves(layout: Layout) -> list[tuple[int, int, int]]:
    axes = enumerate(zip(layout.shape, layout.strides, strict=True), -layout.ndim)
    return [(axis, extent, stride) for axis, (extent, stride) in axes if extent != 1]


def _rebase(result: Tensor, operands: tuple[Tensor]) -> Tensor:
    return set_history(operands[0], result._node)


def set_history(target: Tensor, node: Node | None) -> Tensor:
    """Give a written tensor the history of what was written. A view passes it on to its base."""
    replace_node(target, node)
    if (base := target._base) is not None:
        derivative = _overwrite_derivative(base._layout, target._layout, base.requires_grad)
        start = target.storage_offset() - base.storage_offset()
        replace_node(base, Node(derivative, (edge_to(base), node), (start,)))
        target._base_node = base._node
    return target


@functools.lru_cache(maxsize=256)
def _overwrite_derivative(whole: Layout, part: Layout, has_history: bool) -> Derivative:
    """Of a base as a function of its earlier self and of the new contents of a view."""

    def laid_out(grad: Tensor) -> Tensor:
        return grad.new_empty_strided(whole.shape, whole.strides).copy_(grad)

    def consume(needs: Needs, grad: Tensor, start: int) -> tuple[Tensor | None, Tensor]:
        earlier = grad if grad._layout is whole else laid_out(grad)
        window = earlier.as_strided(part.shape, part.strides, earlier.storage_offset() + start)
        contents = window.clone()
        if needs[0]:
            window.zero_()
        return earlier if needs[0] else None, contents

    def rule(needs: Needs, grad: Tensor, start: int) -> tuple[Tensor | None, Tensor]:
        return consume(needs, laid_out(grad) if needs[0] else grad, start)

    derivative = Derivative("copy_slices", rule, [whole if has_history else None, part])
    derivative.consume, derivative.reusable = consume, True
    return derivative


abi.state.check_write, abi.state.rebase = abi.immortal(_check_write), abi.immortal(_rebase)
