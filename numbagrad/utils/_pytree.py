"""Values nested in containers. PyTorch keeps this module private, but many libraries import it."""

import collections
import dataclasses
from collections.abc import Callable, Iterable
from types import UnionType
from typing import Any, NamedTuple, TypeAlias, TypeVar

from numbagrad.autograd import trees

Key = TypeVar("Key")
Value = TypeVar("Value")

PyTree: TypeAlias = Any
Context: TypeAlias = Any
IsLeaf: TypeAlias = Callable[[PyTree], bool] | None


class _Container(NamedTuple):
    flatten: Callable[[Any], tuple[Iterable[Any], Context]]
    unflatten: Callable[[Iterable[Any], Context], Any]


SUPPORTED_NODES: dict[Any, _Container] = {}


def register_pytree_node(
    cls: type,
    flatten_fn: Callable[..., tuple[Iterable[object], Context]],
    unflatten_fn: Callable[..., object],
    **serialisation: object,
) -> None:
    """`flatten_fn(x)` gives the children and a context, from which `unflatten_fn` makes another."""
    SUPPORTED_NODES[cls] = _Container(flatten_fn, unflatten_fn)


def _refilled(values: Iterable[object], context: tuple[dict[object, object], list[object]]) -> dict[object, object]:
    empty, keys = context
    mapping = empty.copy()
    mapping.update(zip(keys, values, strict=True))
    return mapping


def _emptied(mapping: dict[object, object]) -> tuple[Iterable[object], Context]:
    empty = mapping.copy()
    empty.clear()
    return mapping.values(), (empty, list(mapping))


register_pytree_node(list, lambda x: (x, None), lambda values, _: list(values))
register_pytree_node(tuple, lambda x: (x, type(x)), lambda values, kind: tuple.__new__(kind, values))
for _kind in (dict, collections.OrderedDict, collections.defaultdict):
    register_pytree_node(_kind, _emptied, _refilled)


def _kind_of(tree: PyTree) -> type:
    return tuple if isinstance(tree, tuple) and hasattr(tree, "_fields") else type(tree)


@dataclasses.dataclass(frozen=True)
class _Build:
    """Makes a container from its children. Unlike a closure, it lets two specs be compared."""

    type: Any
    context: Context

    def __call__(self, children: list[object]) -> PyTree:
        return SUPPORTED_NODES[self.type].unflatten(children, self.context)


class TreeSpec(NamedTuple):
    """A tree without its leaves."""

    structure: Any = None  # a `trees.Structure` of `_Build`s

    @property
    def type(self) -> Any:
        """The class of the outermost container, or None for a leaf."""
        return self.structure and self.structure[0].type

    @property
    def context(self) -> Context:
        """What the outermost container needs besides its children, such as a dict's keys."""
        return self.structure and self.structure[0].context

    @property
    def children(self) -> tuple["TreeSpec", ...]:
        """The specs of what the outermost container holds."""
        return tuple(map(TreeSpec, self.structure[1])) if self.structure else ()

    @property
    def num_leaves(self) -> int:
        """How many values `unflatten` takes."""
        return sum(child.num_leaves for child in self.children) if self.structure else 1

    def unflatten(self, leaves: Iterable[object]) -> PyTree:
        """A tree of this structure around these leaves."""
        if len(leaves := list(leaves)) != self.num_leaves:
            raise ValueError(f"the tree has {self.num_leaves} leaves, but got {len(leaves)} values")
        return trees.unflatten(self.structure, iter(leaves))

    def flatten_up_to(self, tree: PyTree) -> list[PyTree]:
        """The parts of another tree that stand where our leaves do."""
        if self.type is None:
            return [tree]
        if _kind_of(tree) is not self.type:
            raise ValueError(f"expected a {self.type.__name__} in the tree, but got a {type(tree).__name__}")
        children, context = SUPPORTED_NODES[self.type].flatten(tree)
        if isinstance(tree, dict) and SUPPORTED_NODES[self.type].flatten is _emptied:
            if tree.keys() != set(self.context[1]):
                raise ValueError(f"expected the keys {self.context[1]} in the tree, but got {context[1]}")
            children = [tree[key] for key in self.context[1]]
        return [part for spec, child in zip(self.children, children, strict=True) for part in spec.flatten_up_to(child)]


def tree_flatten(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """A tree's leaves, depth first, and its structure. A container for which `is_leaf` is true is not opened."""

    def take_apart(value: PyTree) -> trees.Opened:
        kind = _kind_of(value)
        if kind not in SUPPORTED_NODES or (is_leaf and is_leaf(value)):
            return None
        children, context = SUPPORTED_NODES[kind].flatten(value)
        return _Build(kind, context), children

    leaves: list[Any] = []
    return leaves, TreeSpec(trees.flatten(tree, leaves, take_apart))


def tree_unflatten(leaves: Iterable[object], treespec: TreeSpec) -> PyTree:
    """The inverse of `tree_flatten`."""
    return treespec.unflatten(leaves)


def tree_leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    """A tree's leaves, depth first."""
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: PyTree, is_leaf: IsLeaf = None) -> TreeSpec:
    """A tree without its leaves."""
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """The same containers around `func` of each leaf, and of what stands in its place in each of `rests`."""
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)))


def tree_map_only(
    kinds: type | UnionType | tuple[type, ...], /, func: Callable[[Any], object], tree: PyTree, is_leaf: IsLeaf = None
) -> PyTree:
    """`tree_map` of the leaves that are instances of `kinds`. The others are kept."""
    return tree_map(lambda x: func(x) if isinstance(x, kinds) else x, tree, is_leaf=is_leaf)


def _dict_flatten(d: dict[Key, Value]) -> tuple[list[Value], Context]:
    return list(d.values()), list(d)


def _dict_unflatten(values: Iterable[Value], context: Context) -> dict[object, Value]:
    return dict(zip(context, values, strict=True))


_register_pytree_node = register_pytree_node
