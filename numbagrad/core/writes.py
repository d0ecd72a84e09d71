"""In-place writes that need more than a kernel: those that autograd tracks, and those whose operands overlap."""

import functools
from collections.abc import Callable
from typing import Any

from numbagrad import symbols
from numbagrad.core.forms import with_facts
from numbagrad.core.graph import Derivative, Gradients, Needs, Node
from numbagrad.core.layout import Layout
from numbagrad.core.plans.plan import Runnable
from numbagrad.core.plans.primitive import Results
from numbagrad.core.tensor import Tensor, derive_from_base, edge_to, replace_node, root_of, window_on
from numbagrad.runtime import abi

_LEAF_ADVICE = "write under no_grad(), or to a clone()"


def _check_write(plan: Runnable, operands: tuple[Any, ...]) -> Results:
    """Raise, or make the write from copies of the operands that it would overwrite, or return None to go ahead."""
    target, *others = operands
    if plan.derivative:
        check_history(target)
        # Link a view of a view straight to the base: `as_strided` can reach elements that the one between lacks.
        if target._base is not None and target._node and target._node.edges[0] is not target._base._node:
            derive_from_base(target)
    unsafe = [isinstance(other, Tensor) and _is_overwritten(plan, target, other) for other in others]
    if not any(unsafe):
        return None
    return plan.repeat(target, *[other.clone() if copy else other for other, copy in zip(others, unsafe, strict=True)])


def check_history(target: Tensor) -> None:
    """Raise if autograd could not record a write to this tensor."""
    base = target._base
    if target._requires_grad and target._node is None:
        raise RuntimeError(f"an in-place operation cannot change a leaf Variable that requires grad: {_LEAF_ADVICE}")
    if base is not None and base._requires_grad and base._node is None:
        raise RuntimeError(
            f"an in-place operation cannot change a view of a leaf Variable that requires grad: {_LEAF_ADVICE}"
        )
    if target._base_node is False:
        raise RuntimeError(
            "this view was created in no_grad mode, so autograd cannot record an in-place write to it: take the view "
            "and write to it in the same mode"
        )


def _is_overwritten(plan: Runnable, target: Tensor, other: Tensor) -> bool:
    distance = other.data_ptr() - target.data_ptr()
    before, after = other._layout.span, target._layout.span
    if symbols.current() and root_of(other._storage) is not root_of(target._storage):  # no guard on where they lie
        distance, before, after = map(symbols.hint, (distance, before, after))
    if not -before < distance < after or not target.numel() or not other.numel():
        return False
    if distance == 0 and other._layout.span == target._layout.span and _moves(other._layout) == _moves(target._layout):
        return not plan.elementwise or plan.derivative is not None
    if target._layout.dense and other._layout.dense:
        raise RuntimeError(
            f"an input ({other._layout}) partly overlaps the tensor that is written ({target._layout}), so that a "
            "single memory location would be both read and overwritten: clone() the input first"
        )
    return True


def _moves(layout: Layout) -> list[tuple[int, int, int]]:
    """The position from the end, the extent and the stride of each axis whose extent is not 1."""
    axes = enumerate(zip(layout.shape, layout.strides, strict=True), -layout.ndim)
    return [(axis, extent, stride) for axis, (extent, stride) in axes if extent != 1]


def _rebase(result: Tensor, operands: tuple[Tensor]) -> Tensor:
    return set_history(operands[0], result._node)


def set_history(target: Tensor, node: Node | None) -> Tensor:
    """Give a written tensor the history of what was written. A view passes it on to its base."""
    replace_node(target, node)
    if (base := target._base) is not None:
        derivative = _overwrite_derivative(base._layout, target._layout, base.requires_grad)
        start = target._offset - base._offset
        replace_node(base, Node(derivative, (edge_to(base), node), (start,)))
        target._base_node = base._node
    return target


@functools.lru_cache(maxsize=256)
def _overwrite_derivative(whole: Layout, part: Layout, has_history: bool) -> Derivative:
    """The derivative of a base as a function of its earlier self and of the new contents of a view."""
    facts: dict[str, object] = {"whole": whole, "part": part}
    derivative = Derivative(
        "copy_slices", with_facts(_overwrite_reverse, facts), [whole if has_history else None, part]
    )
    derivative.consume, derivative.reusable = with_facts(_overwrite_consume, facts), True
    return derivative


def _overwrite_reverse(needs: Needs, grad: Tensor, start: int, *, whole: Layout, part: Layout) -> Gradients:
    return _overwrite_consume(needs, _copy_in(whole, grad) if needs[0] else grad, start, whole=whole, part=part)


def _overwrite_consume(needs: Needs, grad: Tensor, start: int, *, whole: Layout, part: Layout) -> Gradients:
    earlier = grad if grad._layout is whole else _copy_in(whole, grad)
    window = window_on(earlier, part, start)
    contents = window.clone()
    if needs[0]:
        window.zero_()
    return earlier if needs[0] else None, contents


def _copy_in(layout: Layout, grad: Tensor) -> Tensor:
    return grad.new_empty_strided(layout.shape, layout.strides).copy_(grad)


def _guarded(callback: Callable[[Any, Any], Results]) -> Callable[[Any, Any], Results]:
    """Native code reads symbols without pinning them, but the Python that it calls must not."""

    def call(first: object, operands: object) -> Results:
        if not symbols.current():
            return callback(first, operands)
        with symbols.guarding(symbols.Guarding.ALL):
            return callback(first, operands)

    return call


abi.state.check_write, abi.state.rebase = abi.immortal(_guarded(_check_write)), abi.immortal(_guarded(_rebase))
