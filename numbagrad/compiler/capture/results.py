"""Taking apart what a recorded call has made, into its program's outputs and the leaves that a replay makes of them."""

import collections
import functools
import operator
from collections.abc import Callable
from typing import Any

from numbagrad.autograd import trees
from numbagrad.compiler.capture.containers import take_apart
from numbagrad.compiler.capture.items import USED_IN_PYTHON, Item
from numbagrad.compiler.capture.leaves import Computed, Constant, Given, ItemOf, Known, Leaf, Output, View
from numbagrad.compiler.capture.recorder import Argument, Gradient, Guarded
from numbagrad.compiler.capture.witness import Witness
from numbagrad.compiler.guards import purity
from numbagrad.core.graph import Edge, Node
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.tensor import Tensor, edge_to
from numbagrad.symbols import Symbol


class Results:
    """`containers` are those among the call's arguments."""

    def __init__(
        self, result: object, witness: Witness, containers: list[object], refuse: Callable[[str], None]
    ) -> None:
        self.witness, self.reach, self.refuse = witness, witness.reach, refuse
        self.outputs: list[Tensor] = []
        self._given = {id(container): Known(-1 - i) for i, container in enumerate(containers)}
        self._holders = {holder.origin: holder for holder in witness.holders.values()}
        self._namespaces = {id(table.fact.subject) for table in self.reach.tables}  # as `vars` gives them
        self._positions: dict[int, int] = {}
        self._opened: set[int] = set()
        values: list[Any] = []
        self.structure = self.flatten(result, values)
        self._bases = self._shared_bases(values)
        self.leaves = [self.leaf(witness.floats.get(id(value), value)) for value in values]
        if witness.floats.keys() - map(id, values):
            refuse(USED_IN_PYTHON)

    def position_of(self, tensor: Tensor) -> int:
        """Its position among the outputs, to which it is added if need be."""
        if id(tensor) not in self._positions:
            self._positions[id(tensor)] = len(self.outputs)
            self.outputs.append(tensor)
        return self._positions[id(tensor)]

    def flatten(self, value: object, leaves: list[object]) -> trees.Structure:
        return trees.flatten(value, leaves, functools.partial(take_apart, self._can_be_made_again))

    def _can_be_made_again(self, value: object) -> bool:
        """Whether it is a list, a dict or a plain object, such as a distribution, that the call made and holds once."""
        cls = type(value)
        if purity.is_atom(value) or id(value) in self._given or id(value) in self._opened or self._was_there(value):
            return False
        self._opened.add(id(value))
        if cls is collections.OrderedDict:
            return not vars(value)
        return cls is list or cls is dict or (purity.is_plain_class(cls) and not callable(value))

    def _was_there(self, value: object) -> bool:
        return self.reach.has_seen(value) or id(value) in self._namespaces

    def _shared_bases(self, values: list[Any]) -> dict[int, Tensor]:
        """By slot, the tensors in the graph of which several results are views. Only those become outputs."""
        tensors = {id(x): x for x in values if issubclass(type(x), Tensor) and id(x) not in self.witness.holders}
        slots = [(self.witness.ref(x).slot, x) for x in tensors.values()]
        counts = collections.Counter(slot for slot, _ in slots)
        return {slot: x if x._base is None else x._base for slot, x in slots if x.requires_grad and counts[slot] > 1}

    def leaf(self, value: Any) -> Leaf:
        if type(value) is Item:
            if isinstance(value.origin, Tensor):
                return ItemOf(self.position_of(value.origin))
            function, *operands = value.origin
            return Computed(function, tuple(map(self.leaf, operands)))
        if issubclass(type(value), Tensor):
            return self._tensor(value)
        if purity.is_atom(value) or issubclass(type(value), Symbol):
            return Constant(value)
        if id(value) in self._given:
            return self._given[id(value)]
        if not self._was_there(value):
            self.refuse(f"leaves behind a {purity.name_of(type(value))}, which a replay could not make again")
        return Known(self.reach.facts.hand_over(value))

    def _tensor(self, tensor: Tensor) -> Leaf:
        if holder := self.witness.holders.get(id(tensor)):
            return _from_outside(holder.origin)
        slot = self.witness.ref(tensor).slot
        origin, base = self.witness.origins[slot], self._bases.get(slot, tensor)
        if isinstance(origin, Argument | Guarded):
            return self._view(tensor, self._holders[origin].tensor, _from_outside(origin))
        if isinstance(origin, Gradient):
            holder = self._holders[origin.holder]
            if holder.grad is not None and holder.tensor._grad is holder.grad:
                leaf = Computed(operator.attrgetter("grad"), (_from_outside(origin.holder),))
                return self._view(tensor, holder.grad, leaf)
        return self._view(tensor, base, Output(self.position_of(base)))

    def _view(self, view: Tensor, base: Tensor, leaf: Leaf) -> Leaf:
        if view is base:
            return leaf
        attached = view._base is not None and view.requires_grad == base.requires_grad and view.dtype is base.dtype
        plain = type(view) is Tensor and not vars(view) and self.witness.is_unmoved(base)
        if not plain or (view.requires_grad and not (attached and is_grad_enabled() and self._only_views(view, base))):
            self.refuse("returns a view that has a history, hooks or attributes of its own")
        kind = "attached" if attached else "detached" if view._storage is base._storage else "data"
        return View(leaf, view.data_ptr() - base.data_ptr(), view._layout, kind)

    def _only_views(self, view: Tensor, base: Tensor) -> bool:
        """Whether a gradient passes from one to the other as it would through `as_strided`."""
        edge: Edge = edge_to(view)
        while edge is not edge_to(base):
            if not isinstance(edge, Node) or edge.hooks or edge.derivative not in self.witness.views:
                return False
            edge = edge.edges[0]
        return True


def _from_outside(origin: Argument | Guarded) -> Leaf:
    return Given(origin.position) if isinstance(origin, Argument) else Known(origin.position)
