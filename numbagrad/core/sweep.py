"""The loop of the backward pass: each node once, newest first, with no recursion."""

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import Any

from numbagrad.core.accumulation import conform
from numbagrad.core.graph import Edge, Node, Queue, enqueue
from numbagrad.core.hooks import Deliver, PassHooks, is_awaited
from numbagrad.core.ownership import step_in_place
from numbagrad.core.pruning import useful_edges
from numbagrad.core.saved import saved_values
from numbagrad.core.tensor import Tensor


def sweep(
    starts: list[Edge],
    seeds: Sequence[Tensor],
    wanted: set[Edge] | None,
    retain: bool,
    create: bool,
    deliver: Deliver | None = None,
    stop: bool = False,
) -> dict[Edge, Tensor]:
    """Carry the seeds from `starts` to the `wanted` edges, or else to every leaf. Returns the gradients by edge.

    With `stop`, it goes no further than a wanted node, and does not run that node's hooks. An ordinary node costs no
    call but those of its rule and `saved_values`, since this is the hottest Python in the library.
    """
    queue: Queue = []
    totals: dict[Any, Any] = {}  # the sum of the gradients that have reached each edge so far
    for i, edge in enumerate(starts):
        if edge not in totals and type(edge) is Node:
            heappush(queue, (-edge.sequence, edge))
        totals[edge] = totals[edge] + seeds[i] if edge in totals else seeds[i]
    useful = None if wanted is None else useful_edges(starts, wanted, stop)
    hooks = PassHooks(queue, totals, deliver, wanted if stop else None)
    found: dict[Edge, Tensor] = {}  # the gradients of the wanted nodes
    owned: set[Edge] = set()  # the edges whose totals nothing else can see
    awaited = False  # whether a hook is waiting for some leaf's `.grad`
    parts: Any

    while queue:
        node = heappop(queue)[1]
        derivative, saved, grad = node.derivative, node.saved, totals.pop(node, None)
        needs = derivative.needs if useful is None else useful.get(node, ())
        if node.hooks or derivative.foreign or awaited or grad is None:
            parts = part = None  # a leaf's gradient would have to be copied if these still held it
            derivative, grad = hooks.before(node, needs, grad)
            if grad is None and not derivative.foreign:
                continue
        if wanted is not None:
            if node in wanted and grad is not None:
                found[node] = grad
            if not needs:
                continue

        if saved or saved is None:
            saved = saved_values(node, saved, create)
            if not retain and not derivative.reusable:
                node.saved = None
        if derivative.ports:
            grad = [None] * len(derivative.ports) if grad is None else grad.as_list()
        if (derivative.add_to or derivative.consume) and needs[0] and not create:
            parts = step_in_place(node, needs, grad, saved, derivative, totals, owned, node in found)
        else:
            parts = derivative.rule(needs, grad, *saved)

        count, edges = len(parts), node.edges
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
                    elif edge._accumulated:  # type: ignore[union-attr]
                        awaited = awaited or is_awaited(edge)  # type: ignore[arg-type]
            elif derivative.foreign and needs[i]:
                enqueue(queue, edges[i])  # every `Function` behind it runs, with a gradient or without
    return totals | found if found else totals
