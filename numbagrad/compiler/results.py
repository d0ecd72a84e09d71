"""Taking apart what a recorded call has made, into its program's outputs and the leaves that a replay makes of them."""

import collections
import operator
from collections.abc import Callable
from typing import Any

from numbagrad.compiler import purity, trees
from numbagrad.compiler.items import USED_IN_PYTHON, Item
from numbagrad.compiler.leaves import Computed, Constant, Given, Leaf, Number, Output, View
from numbagrad.compiler.reach import Reach
from numbagrad.compiler.recorder import Argument, Fixed, Gradient, Recorder
from numbagrad.core.graph import Edge, Node
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.tensor import Tensor, edge_to


class Results:
    def __init__(self, result: Any, recorder: Recorder, reach: Reach, refuse: Callable[[str], None]) -> None:
        self.recorder, self.reach, self.refuse = recorder, reach, refuse
        self.outputs: list[Tensor] = []
        self._positions: dict[int, int] = {}
        values: list[Any] = []
        self.structure = trees.flatten(result, values, self._is_new_container)
        self._bases = self._shared_bases(values)
        self.leaves = [self._leaf(recorder.floats.get(id(value), value)) for value in values]
        if recorder.floats.keys() - map(id, values):
            refuse(USED_IN_PYTHON)

    def position_of(self, tensor: Tensor) -> int:
        """Among the outputs, to which it is added if need be."""
        if id(tensor) not in self._positions:
            self._positions[id(tensor)] = len(self.outputs)
            self.outputs.append(tensor)
        return self._positions[id(tensor)]

    def _is_new_container(self, value: object) -> bool:
        """Whether the call made this list, dict or plain object, such as a dataclass or a distribution."""
        plain = hasattr(value, "__dict__") and not callable(value) and not isinstance(value, Tensor)
        simple = all(purity.is_python_class(c) and not vars(c).get("__slots__") for c in type(value).__mro__[:-1])
        return (type(value) in trees.MUTABLE or (plain and simple)) and not self.reach.has_seen(value)

    def _shared_bases(self, values: list[Any]) -> dict[int, Tensor]:
        """By slot, the tensors in the graph of which several results are views. Only those become outputs."""
        tensors = {id(x): x for x in values if isinstance(x, Tensor) and id(x) not in self.recorder.holders}
        slots = [(self.recorder.ref(x).slot, x) for x in tensors.values()]
        counts = collections.Counter(slot for slot, _ in slots)
        return {slot: x if x._base is None else x._base for slot, x in slots if x.requires_grad and counts[slot] > 1}

    def _leaf(self, value: Any) -> Leaf:
        if isinstance(value, Item):
            if isinstance(value.origin, Tensor):
                return Number(self.position_of(value.origin))
            function, *operands = value.origin
            return Computed(function, tuple(map(self._leaf, operands)))
        if isinstance(value, Tensor):
            return self._tensor(value)
        if not isinstance(value, purity.ATOMS) and not self.reach.has_seen(value):
            self.refuse(f"returns a {type(value).__name__}, which cannot be made again")
        return Constant(value)

    def _tensor(self, tensor: Tensor) -> Leaf:
        if holder := self.recorder.holders.get(id(tensor)):
            return _from_outside(holder[1])
        slot = self.recorder.ref(tensor).slot
        origin, base = self.recorder.origins[slot], self._bases.get(slot, tensor)
        if isinstance(origin, Argument | Fixed):
            base = self.recorder.holder_of(origin)
            return self._view(tensor, base, _from_outside(origin))
        if isinstance(origin, Gradient):
            holder_now = self.recorder.holder_of(origin.holder)
            if (grad := holder_now._grad) is not None and grad is self.recorder.holders[id(holder_now)][2]:
                return self._view(tensor, grad, Computed(operator.attrgetter("grad"), (_from_outside(origin.holder),)))
        return self._view(tensor, base, Output(self.position_of(base)))

    def _view(self, view: Tensor, base: Tensor, leaf: Leaf) -> Leaf:
        if view is base:
            return leaf
        attached = view._base is not None and view.requires_grad == base.requires_grad and view.dtype is base.dtype
        plain = type(view) is Tensor and not vars(view) and self.recorder.is_unmoved(base)
        if not plain or (view.requires_grad and not (attached and is_grad_enabled() and self._only_views(view, base))):
            self.refuse("returns a view that has a history, hooks or attributes of its own")
        kind = "attached" if attached else "detached" if view._storage is base._storage else "data"
        return View(leaf, view.data_ptr() - base.data_ptr(), view._layout, kind)

    def _only_views(self, view: Tensor, base: Tensor) -> bool:
        """Whether a gradient passes from one to the other as it would through `as_strided`."""
        edge: Edge = edge_to(view)
        while edge is not edge_to(base):
            if not isinstance(edge, Node) or edge.hooks or edge.derivative not in self.recorder.views:
                return False
            edge = edge.edges[0]
        return True


def _from_outside(origin: Argument | Fixed) -> Leaf:
    return Given(origin.position) if isinstance(origin, Argument) else Constant(origin.value)
