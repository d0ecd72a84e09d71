"""The graph's nodes. Tensors own their nodes, and sequence numbers put them in a tape's order."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from heapq import heappush
from typing import TYPE_CHECKING, Any, TypeAlias

from numbagrad.core.forms import Record
from numbagrad.core.layout import Layout
from numbagrad.runtime import abi

if TYPE_CHECKING:
    from numbagrad.core.tensor import Tensor

Needs: TypeAlias = tuple[bool, ...]
Gradients: TypeAlias = "Sequence[Tensor | None]"  # what a rule returns
Rule: TypeAlias = Callable[..., Sequence[Any]]
Edge: TypeAlias = "Node | Tensor | None"
Queue: TypeAlias = "list[tuple[int, Node]]"  # a heap of the nodes that a backward pass has yet to visit

# A node's hooks take its gradient, and have integer keys, but for these two.
RETAIN = "retain_grad"  # the hook that fills in `.grad`. It moves with its tensor to the node of each in-place write
AROUND = "around"  # the hooks on the `grad_fn` itself, as one call `hooks(rule, needs, grad, *saved)`


class Derivative(Record):
    """What the nodes of one plan share.

    `rule(needs, grad, *saved)` gives a gradient or None for each operand; trailing Nones may be left out. For several
    results, `grad` is a list with None for the unused ones. A gradient may have any shape that its operand broadcasts
    to, and any dtype. `origins` says what saved copies stand for, so that higher orders can see through them:
    (position, "result" or "operand", index).

    An op on a part of its first operand can spare the backward pass a copy of the whole, which would make a loop over
    the parts quadratic. `add_to(total, grad, *saved)` adds that operand's gradient into a contiguous total, and
    `consume` is a rule that may overwrite `grad`. With either, `rule` must give that operand a gradient in new memory.
    """

    __slots__ = (
        "add_to",
        "consume",
        "expects",
        "foreign",
        "layouts",
        "name",
        "needs",
        "origins",
        "ports",
        "reusable",
        "rule",
        "tensors",
        "tracked",
    )

    def __init__(
        self,
        name: str,
        rule: Rule,
        layouts: Sequence[Layout | None],
        origins: Sequence[tuple[int, str, int]] = (),
        results: int | None = None,
    ) -> None:
        self.name, self.rule, self.origins = name, rule, origins
        self.reusable = False  # whether its nodes keep what they saved after a backward pass
        self.expects: Sequence[Layout | None] | None = None  # the saved values' layouts; None allows any
        self.foreign = False  # whether the rule is a user's code
        self.add_to: Callable[..., None] | None = None
        self.consume: Rule | None = None
        self.layouts = layouts  # of the operands that need a gradient
        self.needs: Needs = tuple([layout is not None for layout in layouts])
        self.tensors: Sequence[bool] = self.needs  # which operands are tensors, with a gradient or without
        self.tracked: list[tuple[int, Layout | None]] = [(i, layout) for i, layout in enumerate(layouts) if layout]
        self.ports = None if results is None else [_port(name, index, results) for index in range(results)]

    @property
    def is_port(self) -> bool:
        """Whether its nodes each stand for one of another node's several results."""
        return self.tracked == [(0, None)]

    def with_rule(self, rule: Rule) -> Derivative:
        """A copy for one node, whose backward step is to be watched or replaced."""
        changed = copy.copy(self)
        changed.rule, changed.add_to, changed.consume = rule, None, None
        return changed


class Bundle:
    """The gradients that have reached a node with several results."""

    __slots__ = ("count", "parts")

    def __init__(self, count: int, parts: dict[int, Tensor]) -> None:
        self.count, self.parts = count, parts

    def __add__(self, other: Bundle) -> Bundle:
        for index, grad in other.parts.items():
            self.parts[index] = self.parts[index] + grad if index in self.parts else grad
        return self

    def as_list(self) -> list[Tensor | None]:
        """A gradient or None for each result."""
        return [self.parts.get(index) for index in range(self.count)]


@functools.lru_cache(maxsize=1024)
def _port(name: str, index: int, count: int) -> Derivative:
    """One of several results has a node of its own, whose only edge leads to the node that they share."""
    port = Derivative(name, lambda needs, grad: (Bundle(count, {index: grad}),), (None,))
    port.needs, port.tracked = (True,), [(0, None)]
    return port


class Node(abi.NodeSlots):
    """One executed plan. An edge is the node that made an operand, the operand itself if it is a leaf, or None."""

    __slots__ = ("__weakref__",)
    derivative: Derivative
    edges: tuple[Edge, ...]
    saved: tuple[Any, ...] | None  # None once a backward pass has freed it
    sequence: int
    hooks: dict[Any, Callable[..., Any]] | None

    def __init__(self, derivative: Derivative, edges: tuple[Edge, ...], saved: tuple[object, ...] = ()) -> None:
        abi.state.clock = self.sequence = abi.state.clock + 1
        self.derivative, self.edges, self.saved, self.hooks = derivative, edges, saved, None

    def name(self) -> str:
        """The op's name in PyTorch's style, such as "MulBackward0"."""
        name = self.derivative.name
        return name if name.endswith("Backward") else name.strip("_").title().replace("_", "") + "Backward0"

    @property
    def retains(self) -> bool:
        """Whether `retain_grad` was called on its result."""
        return self.hooks is not None and RETAIN in self.hooks

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


abi.state.node = abi.immortal(Node)


def identity_node(edge: Edge, layout: Layout | None) -> Node:
    """A node that passes its gradient on unchanged, if it has an edge."""
    return Node(Derivative("alias", lambda needs, grad: (grad,), [None if edge is None else layout]), (edge,))


def enqueue(queue: Queue, edge: Edge) -> None:
    """Have a backward pass visit an edge, if it is a node. The newest comes out first."""
    if type(edge) is Node:
        heappush(queue, (-edge.sequence, edge))
