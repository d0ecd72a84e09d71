"""Handing a rule what its node saved, once it is known to be unchanged."""

from collections.abc import Callable, Iterator
from typing import Any

from numbagrad.core.graph import Edge, Node, identity_node
from numbagrad.core.layout import Layout
from numbagrad.core.tensor import Tensor, alias_of, edge_to, last_write


class Packed:
    """What a node saves under `saved_tensors_hooks`. A tensor's layout and its place in the graph stay here."""

    def __init__(
        self, saved: tuple[object, ...], pack: Callable[[Tensor], Any], unpack: Callable[[Any], Tensor]
    ) -> None:
        self.values, self.unpack = [pack(x) if isinstance(x, Tensor) else x for x in saved], unpack
        self.places = [(x._layout, edge_to(x)) if isinstance(x, Tensor) else None for x in saved]

    def __iter__(self) -> Iterator[object]:
        """As far as anything that looks for saved tensors can tell, there are none."""
        return iter(())

    def unpacked(self) -> tuple[object, ...]:
        pairs = zip(self.values, self.places, strict=True)
        return tuple([value if place is None else self._tensor(value, *place) for value, place in pairs])

    def _tensor(self, packed: object, layout: Layout, edge: Edge) -> Tensor:
        tensor = self.unpack(packed)
        if not isinstance(tensor, Tensor) or tensor.shape != layout.shape:
            raise RuntimeError(
                f"unpack_hook must give back a tensor of shape {list(layout.shape)}, but gave {tensor!r}"
            )
        tensor = tensor.detach().to(layout.dtype)
        if tensor._layout is not layout and not layout.may_overlap:
            tensor = tensor.new_empty_strided(layout.shape, layout.strides).copy_(tensor)
        if edge is not None:
            tensor._node, tensor._requires_grad = identity_node(edge, layout), True
        return tensor


def saved_values(node: Node, saved: Any, reattach: bool) -> tuple[object, ...]:
    """`saved`, which was the node's, ready for its rule. With `reattach`, its own results have their history again."""
    if type(saved) is not tuple:
        if saved is None:
            raise RuntimeError(
                f"going backward through the graph a second time needs what {node.name()} saved, now freed: "
                "give the first pass retain_graph=True"
            )
        return _reattached(node, saved.unpacked()) if reattach else saved.unpacked()
    for value in saved:
        if isinstance(value, Tensor) and value._storage.written > node.sequence:
            saved = tuple([_as_expected(node, position, value) for position, value in enumerate(saved)])
            break
    return _reattached(node, saved) if reattach and node.derivative.origins else saved


def _as_expected(node: Node, position: int, value: object) -> object:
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
        f"a {value._layout} tensor saved by {node.name()} has been modified by an inplace operation, and is now at "
        f"version {value._version}: backward needs its earlier values, so write to a clone() of it"
    )


def _reattached(node: Node, saved: tuple[Any, ...]) -> tuple[Any, ...]:
    """A node keeps its own results without their history, which would be a cycle. Higher orders need it back."""
    values, ports = list(saved), node.derivative.ports
    for position, kind, index in node.derivative.origins:
        tensor = values[position] = alias_of(saved[position])
        tensor._requires_grad = True
        if kind == "operand":
            tensor._node = identity_node(node.edges[index], node.derivative.layouts[index])
        else:
            tensor._node = Node(ports[index], (node,)) if ports else node
    return tuple(values)
