"""Running users' hooks in a backward pass, and finishing the leaves' gradients that such code may read."""

import functools
from collections.abc import Callable, Iterable
from heapq import heappop
from itertools import compress, takewhile
from operator import is_not, itemgetter
from typing import Any, TypeAlias

from numbagrad.core.graph import AROUND, Derivative, Edge, Needs, Node, Queue, enqueue
from numbagrad.core.tensor import Tensor

Deliver: TypeAlias = Callable[[dict[Any, Tensor]], None]  # takes complete gradients out of the dict that it is given


class PassHooks:
    """What one pass does ahead of a node that runs users' code, or that no gradient has reached."""

    __slots__ = ("deliver", "leaves", "queue", "silent", "totals")

    def __init__(self, queue: Queue, totals: dict[Any, Any], deliver: Deliver | None, silent: set[Edge] | None) -> None:
        self.queue, self.totals, self.deliver = queue, totals, deliver
        self.silent = silent  # the nodes whose hooks are another pass's to run
        self.leaves: list[tuple[Tensor, int]] | None = None  # see `_leaves_by_last_use`

    def before(self, node: Node, needs: Needs, grad: Any) -> tuple[Derivative, Any]:
        """The node's derivative and its gradient, as its hooks have left them."""
        derivative, queue = node.derivative, self.queue
        while queue and queue[0][1] is node:  # one that was queued with no gradient may be there again
            heappop(queue)
        if self.silent and node in self.silent:
            return derivative, grad
        if grad is None and not derivative.foreign:
            for edge in compress(node.edges, needs):  # every `Function` behind it still runs
                enqueue(queue, edge)
            return derivative, None
        if self.deliver:
            self._deliver_complete(node, self.deliver)
        if node.hooks and grad is not None:
            grad = _run_hooks([hook for key, hook in node.hooks.items() if key is not AROUND], grad)
        if node.hooks and AROUND in node.hooks:
            derivative = derivative.with_rule(functools.partial(node.hooks[AROUND], derivative.rule))
        return derivative, grad

    def _deliver_complete(self, node: Node, deliver: Deliver) -> None:
        """Hand over the gradients of the leaves that neither this node nor an older one adds to."""
        if self.leaves is None:
            self.leaves = _leaves_by_last_use(node, self.queue, self.totals)
        leaves, totals, complete = self.leaves, self.totals, {}
        while leaves and leaves[-1][1] > node.sequence:
            if (leaf := leaves.pop()[0]) in totals:
                complete[leaf] = totals.pop(leaf)
        if complete:
            run_leaf_hooks(complete, deliver)
            deliver(complete)


def is_awaited(leaf: Tensor) -> bool:
    """Whether it has a hook to run as soon as its `.grad` is complete, and not only when the pass ends."""
    return int in map(type, leaf._accumulated or ())


def _leaves_by_last_use(node: Node, queue: Queue, totals: dict[Any, Any]) -> list[tuple[Tensor, int]]:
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


def run_leaf_hooks(found: dict[Any, Tensor], deliver: Deliver | None) -> None:
    """Pass each leaf's gradient through its hooks. The leaves ahead of it are delivered first, for those to read."""
    for leaf in list(found):
        if type(leaf) is Node or not leaf._hooks:
            continue
        if deliver:
            deliver({edge: found.pop(edge) for edge in list(takewhile(functools.partial(is_not, leaf), found))})
        found[leaf] = _run_hooks(leaf._hooks.values(), found[leaf])


def _run_hooks(hooks: Iterable[Callable[[Any], Any]], grad: Any) -> Any:
    for hook in list(hooks):
        if (changed := hook(grad)) is not None:
            if not isinstance(changed, Tensor) or (changed.shape, changed.dtype) != (grad.shape, grad.dtype):
                raise RuntimeError(f"a hook can replace its gradient only with another tensor of {grad._layout}")
            grad = changed
    return grad
