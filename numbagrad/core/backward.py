"""Starting a backward pass. Its loop is in `sweep`."""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from numbagrad.core import observer, overrides
from numbagrad.core.accumulation import Finishing, accumulate
from numbagrad.core.graph import Edge, Needs, identity_node
from numbagrad.core.hooks import Deliver, run_leaf_hooks
from numbagrad.core.sweep import sweep
from numbagrad.core.tensor import Tensor, alias_of, edge_to
from numbagrad.runtime.abi import grad_mode

# Both describe the innermost pass that this thread is in, and are None outside any.
_targeted: ContextVar[bool | None] = ContextVar("targeted", default=None)
_finishing: ContextVar[Finishing | None] = ContextVar("finishing", default=None)


def in_backward() -> bool:
    """Whether the caller is part of a backward pass."""
    return _targeted.get() is not None


def has_targets() -> bool:
    """Whether the backward pass that the caller is part of is for chosen tensors, and not for every leaf."""
    return bool(_targeted.get())


def at_end() -> Finishing:
    """For a hook to add to: the calls that are made as its backward pass ends."""
    waiting = _finishing.get()
    assert waiting is not None
    return waiting


def propagate(
    roots: Sequence[Tensor],
    grads: Sequence[Tensor],
    targets: Sequence[Tensor] | None = None,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> dict[Edge, Tensor]:
    """The gradients that reach the targets, or else every leaf, keyed by `edge_to` of each."""
    mode, targeted = grad_mode.set(create_graph), _targeted.set(targets is not None)
    finishing: Finishing = {}
    outer = _finishing.set(finishing) if _finishing.get() is None else None
    try:
        found = _gradients(roots, grads, targets, retain_graph, create_graph, None)
        for hook in list(finishing.values()):
            hook()
        return found
    finally:
        if outer:
            _finishing.reset(outer)
        _targeted.reset(targeted)
        grad_mode.reset(mode)


def backpropagate(
    roots: Sequence[Tensor],
    grads: Sequence[Tensor],
    targets: Sequence[Tensor] | None,
    retain_graph: bool,
    create_graph: bool,
) -> None:
    """Add what `propagate` would find to each tensor's `.grad`."""
    finishing: Finishing = {}
    deliver = functools.partial(accumulate, targets, create_graph, finishing)
    outer, mode, targeted = _finishing.get(), grad_mode.set(create_graph), _targeted.set(targets is not None)
    _finishing.set(finishing)
    try:
        deliver(_gradients(roots, grads, targets, retain_graph, create_graph, deliver))
        if outer is not None:  # these hooks need every gradient, so they wait for the pass that started this one
            outer.update(finishing)
        elif finishing:
            _finishing.set(None)
            for hook in finishing.values():
                hook()
    finally:
        _finishing.set(outer)
        _targeted.reset(targeted)
        grad_mode.reset(mode)


def _gradients(
    roots: Sequence[Tensor],
    grads: Sequence[Tensor],
    targets: Sequence[Tensor] | None,
    retain_graph: bool,
    create_graph: bool,
    deliver: Deliver | None,
) -> dict[Edge, Tensor]:
    """Before any hook or `Function` runs, `deliver` takes the gradients of the leaves that are complete.

    Such code may read their `.grad`, or write to a gradient that is also theirs.
    """
    if watching := observer.current():
        watching.differentiating()
        if not create_graph and watching.carries_tangents:
            # Tangents pass only through the differentiable form of each rule.
            return {edge: grad.clone() for edge, grad in propagate(roots, grads, targets, retain_graph, True).items()}
    wanted = None if targets is None else {edge_to(target) for target in targets}
    # Rules are written in public methods, but are not the program's calls.
    token = overrides.disabled.set(overrides.ALL)
    try:
        found = sweep(list(map(edge_to, roots)), grads, wanted, retain_graph, create_graph, deliver)
    finally:
        overrides.disabled.reset(token)
    run_leaf_hooks(found, deliver)
    return found


def propagate_within(seeds: Sequence[tuple[Edge, Tensor]], inputs: Sequence[Edge]) -> dict[Edge, Tensor]:
    """For a rule that runs a graph of its own: the gradients at its inputs. It is kept, and their hooks are not run."""
    starts, grads = [edge for edge, _ in seeds], [grad for _, grad in seeds]
    return sweep(starts, grads, set(inputs), True, grad_mode.get(), stop=True)


def is_differentiated(x: Tensor) -> bool:
    """Whether either mode may ask for the derivative of an op on `x`, which then cannot take a short cut."""
    watching = observer.current()
    return (grad_mode.get() and x.requires_grad) or (watching is not None and watching.carries_tangents)


def differentiate(function: Callable[..., Any], needs: Needs, grad: Any, *operands: Any) -> list[Tensor | None]:
    """A primitive's gradients, from its plain definition in other ops. This is how heavy kernels get higher orders."""
    create_graph, token = grad_mode.get(), grad_mode.set(True)
    try:
        # Stand-ins keep the paths apart where one operand was computed from another.
        inputs = [
            stand_in(x) if need else x for x, need in zip(operands, needs + (False,) * len(operands), strict=False)
        ]
        results = function(*inputs)
    finally:
        grad_mode.reset(token)
    pairs = zip(results, grad, strict=False) if isinstance(grad, list) else [(results, grad)]
    used = [(result, seed) for result, seed in pairs if seed is not None and result.requires_grad]
    targets = [x for x, need in zip(inputs, needs, strict=False) if need]
    found = propagate([y for y, _ in used], [seed for _, seed in used], targets, create_graph, create_graph)
    return [found.get(edge_to(x)) if need else None for x, need in zip(inputs, needs, strict=False)]


def stand_in(x: Tensor, attached: bool = True) -> Tensor:
    """`x` with a new node to differentiate with respect to. If `attached`, gradients go on to `x` itself."""
    alias = alias_of(x)
    alias._node, alias._requires_grad = identity_node(edge_to(x) if attached else None, x._layout), True
    return alias
