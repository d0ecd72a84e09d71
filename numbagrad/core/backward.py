"""The backward pass: each node once, newest first, with no recursion."""

import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from heapq import heappop, heappush
from itertools import compress, takewhile
from operator import is_not, itemgetter
from typing import Any, TypeAlias

from numbagrad.core import observer
from numbagrad.core.accumulation import accumulate, conform
from numbagrad.core.graph import AROUND, Derivative, Edge, Needs, Node
from numbagrad.core.layout import Layout
from numbagrad.core.tensor import Tensor, alias_of, edge_to, last_write
from numbagrad.runtime.abi import grad_mode

Deliver: TypeAlias = Callable[[dict[Any, Tensor]], None]  # takes complete gradients out of the dict that it is given
_finishing: ContextVar[dict[Any, Any] | None] = ContextVar("finishing", default=None)  # of the pass that is running


def propagate(
    roots: Sequence[Tensor],
    grads: Sequence[Tensor],
    targets: Sequence[Tensor] | None = None,
    retain_graph: bool = False,
    create_graph: bool = False,
    deliver: Deliver | None = None,
) -> dict[Any, Tensor]:
    """The gradients that reach the targets, or else every leaf, keyed by `edge_to` of each.

    Before any hook or `Function` runs, `deliver` takes those of the leaves that are complete. Such code may read
    their `.grad`, or write to a gradient that is also theirs.
    """
    token = grad_mode.set(create_graph)
    try:
        if watching := observer.current():
            watching.differentiating()
        if watching and not create_graph and watching.carries_tangents:
            # Tangents pass only through the differentiable form of each rule.
            return {edge: grad.clone() for edge, grad in propagate(roots, grads, targets, retain_graph, True).items()}
        wanted = None if targets is None else {edge_to(target) for target in targets}
        found = _sweep(list(map(edge_to, roots)), grads, wanted, retain_graph, create_graph, deliver)
        _run_leaf_hooks(found, deliver)
        return found
    finally:
        grad_mode.reset(token)


def backpropagate(
    roots: Sequence[Tensor],
    grads: Sequence[Tensor],
    targets: Sequence[Tensor] | None,
    retain_graph: bool,
    create_graph: bool,
) -> None:
    """Add what `propagate` finds to each tensor's `.grad`."""
    finishing: dict[Any, Callable[[], object]] = {}
    deliver = functools.partial(accumulate, targets, create_graph, finishing)
    outer, token = _finishing.get(), grad_mode.set(create_graph)
    _finishing.set(finishing)
    try:
        deliver(propagate(roots, grads, targets, retain_graph, create_graph, deliver))
        _finishing.set(outer)
        if outer is None:
            for hook in finishing.values():
                hook()
        else:  # they are for all the gradients, so they wait for the pass that started this one
            outer.update(finishing)
    finally:
        _finishing.set(outer)
        grad_mode.reset(token)


def propagate_within(seeds: Sequence[tuple[Edge, Tensor]], inputs: Sequence[Edge]) -> dict[Any, Tensor]:
    """For a rule that runs a graph of its own: the gradients at its inputs. It is kept, and their hooks are not run."""
    starts, grads = [edge for edge, _ in seeds], [grad for _, grad in seeds]
    return _sweep(starts, grads, set(inputs), True, grad_mode.get(), stop=True)


def _sweep(
    starts: list[Edge],
    seeds: Sequence[Tensor],
    wanted: set[Edge] | None,
    retain: bool,
    create: bool,
    deliver: Deliver | None = None,
    stop: bool = False,
) -> dict[Any, Tensor]:
    totals: dict[Any, Any] = {}
    queue: list[tuple[int, Node]] = []
    grad: Any
    parts: Any
    for i, edge in enumerate(starts):
        grad = seeds[i]
        if edge not in totals and type(edge) is Node:
            heappush(queue, (-edge.sequence, edge))
        totals[edge] = totals[edge] + grad if edge in totals else grad
    useful = None if wanted is None else _useful_edges(starts, wanted)
    captured = {}
    owned: set[Edge] = set()  # the edges whose totals nothing else can see
    leaves, awaited = None, False  # whether a hook is waiting for some leaf's `.grad`
    while queue:
        node = heappop(queue)[1]
        derivative, saved = node.derivative, node.saved
        grad = totals.pop(node, None)
        if stop and node in wanted:  # type: ignore[operator]
            if grad is not None:
                captured[node] = grad
            continue
        if node.hooks or derivative.foreign or awaited or grad is None:
            while queue and queue[0][1] is node:
                heappop(queue)
            if grad is None and not derivative.foreign:
                _visit_regardless(queue, node, derivative.needs if useful is None else useful.get(node, ()))
                continue
            if deliver:
                parts = part = None  # a gradient that something else holds would be copied
                leaves = _leaves_by_last_use(node, queue, totals) if leaves is None else leaves
                _deliver_complete(leaves, node, totals, deliver)
            if node.hooks and grad is not None:
                grad = _run_hooks([hook for key, hook in node.hooks.items() if key is not AROUND], grad)
            if node.hooks and AROUND in node.hooks:
                derivative = derivative.with_rule(functools.partial(node.hooks[AROUND], derivative.rule))
        needs = derivative.needs
        if useful is not None:
            if node in wanted and grad is not None:  # type: ignore[operator]
                captured[node] = grad
            needs = useful.get(node, ())
            if not needs:
                continue
        if saved or saved is None:
            saved = saved_values(node, saved, create)
            if not retain and not derivative.reusable:
                node.saved = None
        rule, edges = derivative.rule, node.edges
        if (derivative.add_to or derivative.consume) and needs[0] and not create:
            if derivative.add_to and edges[0] in totals:
                derivative.add_to(_own_total(totals, edges[0], owned), grad, *saved)
                continue
            if derivative.consume and node in owned and not node.hooks and node not in captured:
                rule = derivative.consume
            owned.add(edges[0])
        if derivative.ports:
            grad = [None] * len(derivative.ports) if grad is None else grad.as_list()
        parts = rule(needs, grad, *saved)
        count = len(parts)
        for i, layout in derivative.tracked:
            if i < count and needs[i] and (part := parts[i]) is not None:
                edge = edges[i]
                if layout is not None and part._layout is not layout:
                    part = conform(part, layout)
                if edge in totals:
                    totals[edge] = totals[edge] + part
                else:
                    totals[edge] = part
                    if type(edge) is Node:
                        heappush(queue, (-edge.sequence, edge))
                    elif edge._accumulated and int in map(type, edge._accumulated):  # type: ignore[union-attr]
                        awaited = True
            elif derivative.foreign:
                _visit_regardless(queue, node, [need and k == i for k, need in enumerate(needs)])
    return totals | captured if captured else totals


def _visit_regardless(queue: list[tuple[int, Node]], node: Node, chosen: Sequence[bool]) -> None:
    """Queue edges that get no gradient from a node, as every `Function` behind them runs. One may be there twice."""
    for edge in compress(node.edges, chosen):
        if type(edge) is Node:
            heappush(queue, (-edge.sequence, edge))


def _leaves_by_last_use(node: Node, queue: list[tuple[int, Node]], totals: dict[Any, Any]) -> list[tuple[Tensor, int]]:
    """Each leaf with the sequence number of the last node that can add to its gradient. The soonest done is last."""
    last_use = {edge: node.sequence + 1 for edge in totals if type(edge) is not Node}
    nodes = [node, *[waiting for _, waiting in queue]]
    seen = set(nodes)
    for user in nodes:
        for edge in user.edges:
            if type(edge) is Node:
                if edge not in seen:
                    seen.add(edge)
                    nodes.append(edge)
            elif edge is not None and user.sequence <= last_use.get(edge, user.sequence):
                last_use[edge] = user.sequence
    return sorted(last_use.items(), key=itemgetter(1), reverse=True)[::-1]  # so that ties pop in their edges' order


def _deliver_complete(leaves: list[tuple[Tensor, int]], node: Node, totals: dict[Any, Any], deliver: Deliver) -> None:
    complete = {}
    while leaves and leaves[-1][1] > node.sequence:
        if (leaf := leaves.pop()[0]) in totals:
            complete[leaf] = totals.pop(leaf)
    if complete:
        _run_leaf_hooks(complete, deliver)
        deliver(complete)


def _run_leaf_hooks(found: dict[Any, Tensor], deliver: Deliver | None) -> None:
    for leaf in list(found):
        if type(leaf) is Node or not leaf._hooks:
            continue
        if deliver:
            deliver({edge: found.pop(edge) for edge in list(takewhile(functools.partial(is_not, leaf), found))})
        found[leaf] = _run_hooks(leaf._hooks.values(), found[leaf])


def _own_total(totals: dict[Any, Tensor], edge: Edge, owned: set[Edge]) -> Tensor:
    """An edge's total so far, contiguous and free to be written."""
    total = totals[edge]
    if edge not in owned or not total._layout.contiguous:
        total = totals[edge] = total.new_empty(total._layout.shape).copy_(total)
        owned.add(edge)
    return total


def _useful_edges(starts: list[Edge], wanted: set[Edge]) -> dict[Node, Needs]:
    """For each node on a path to a wanted edge, which of its edges are on one."""
    oldest = min(edge.sequence if isinstance(edge, Node) else 0 for edge in wanted)
    nodes, waiting = {}, list(starts)
    while waiting:
        edge = waiting.pop()
        if type(edge) is Node and edge.sequence > oldest and edge.sequence not in nodes:
            nodes[edge.sequence] = edge
            waiting += edge.edges
    useful: dict[Node, Needs] = {}
    for _, node in sorted(nodes.items()):
        needs = tuple([edge is not None and (edge in useful or edge in wanted) for edge in node.edges])
        if True in needs:
            useful[node] = needs
    return useful


def saved_values(node: Node, saved: tuple[Any, ...] | None, reattach: bool) -> tuple[Any, ...]:
    if saved is None:
        raise RuntimeError(
            f"Trying to backward through the graph a second time, but {node.name()} has already freed its saved "
            "tensors. Specify retain_graph=True in the first call."
        )
    for value in saved:
        if isinstance(value, Tensor) and value._storage.written > node.sequence:
            saved = tuple([_as_expected(node, position, value) for position, value in enumerate(saved)])
            break
    return _reattached(node, saved) if reattach and node.derivative.origins else saved


def _as_expected(node: Node, position: int, value: Any) -> Any:
    """A saved value that its rule can read. Setting `.data` may have given it other strides or another dtype."""
    if not isinstance(value, Tensor) or value._storage.written <= node.sequence:
        return value
    if (expects := node.derivative.expects) and last_write(value) <= node.sequence:
        layout = expects[position] or value._layout
        if layout is value._layout:
            return value
        if layout.shape == value.shape and not layout.may_overlap:
            return value.new_empty_strided(layout.shape, layout.strides, dtype=layout.dtype).copy_(value)
    raise RuntimeError(
        "one of the variables needed for gradient computation has been modified by an inplace operation: "
        f"a {value._layout} tensor saved by {node.name()} is now at version {value._version}"
    )


def _reattached(node: Node, saved: tuple[Any, ...]) -> tuple[Any, ...]:
    """A node keeps its own results without their history, which would be a cycle. Higher orders need it back."""
    values, ports = list(saved), node.derivative.ports
    for position, kind, index in node.derivative.origins:
        tensor = values[position] = alias_of(saved[position])
        tensor._requires_grad = True
        if kind == "operand":
            tensor._node = _identity(node.edges[index], node.derivative.layouts[index])
        else:
            tensor._node = Node(ports[index], (node,)) if ports else node
    return tuple(values)


def _identity(edge: Edge, layout: Layout | None) -> Node:
    return Node(Derivative("alias", lambda needs, grad: (grad,), [None if edge is None else layout]), (edge,))


def _run_hooks(hooks: Iterable[Callable[[Any], Any]], grad: Any) -> Any:
    for hook in list(hooks):
        if (changed := hook(grad)) is not None:
            if not isinstance(changed, Tensor) or (changed.shape, changed.dtype) != (grad.shape, grad.dtype):
                raise RuntimeError(f"a hook must return None or a tensor of {grad._layout}, like its gradient")
            grad = changed
    return grad


def is_differentiated(x: Tensor) -> bool:
    """Whether either mode may ask for the derivative of an op on `x`, which then cannot take a short cut."""
    watching = observer.current()
    return (grad_mode.get() and x.requires_grad) or (watching is not None and watching.carries_tangents)


def in_backward() -> bool:
    """Whether the caller is part of a backward pass. It reads the stack, so that the pass itself pays nothing."""
    frame = sys._getframe().f_back
    while frame and frame.f_code is not propagate.__code__ and frame.f_code is not backpropagate.__code__:
        frame = frame.f_back
    return frame is not None


def has_targets() -> bool:
    """Whether the backward pass that the caller is part of is for chosen tensors, and not for every leaf."""
    frame = sys._getframe().f_back
    while frame and frame.f_code is not propagate.__code__:
        frame = frame.f_back
    return frame is not None and frame.f_locals["targets"] is not None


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
    alias._node, alias._requires_grad = _identity(edge_to(x) if attached else None, x._layout), True
    return alias
