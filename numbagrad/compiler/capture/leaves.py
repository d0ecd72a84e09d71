"""The parts of a function's result, and how a replay makes each of them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from numbagrad.core.layout import Layout
from numbagrad.core.tensor import Tensor, wrap

T = TypeVar("T")

Tensors = Sequence[Tensor]


def picker(positions: Sequence[int]) -> Callable[[Sequence[T]], Sequence[T]]:
    """Gives these items of a tuple, as a tuple."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class Leaf(Protocol):
    def of(self, outputs: Tensors, arguments: Tensors, objects: Sequence[object]) -> Any:
        """`objects` are those that the guard handed over, and then the containers among the arguments, reversed."""


class Constant(NamedTuple):
    value: object

    def of(self, outputs: Tensors, arguments: Tensors, objects: Sequence[object]) -> object:
        return self.value


class Given(NamedTuple):
    position: int

    def of(self, outputs: Tensors, arguments: Tensors, objects: Sequence[object]) -> Tensor:
        return arguments[self.position]


class Known(NamedTuple):
    position: int

    def of(self, outputs: Tensors, arguments: Tensors, objects: Sequence[object]) -> object:
        return objects[self.position]


class Output(NamedTuple):
    position: int

    def of(self, outputs: Tensors, arguments: Tensors, objects: Sequence[object]) -> Tensor:
        return outputs[self.position]


class ItemOf(NamedTuple):
    position: int

    def of(self, outputs: Tensors, arguments: Tensors, objects: Sequence[object]) -> object:
        return outputs[self.position].item()


class Computed(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[Leaf, ...]

    def of(self, outputs: Tensors, arguments: Tensors, objects: Sequence[object]) -> object:
        return self.function(*[leaf.of(outputs, arguments, objects) for leaf in self.operands])


class View(NamedTuple):
    base: Leaf
    offset: int  # in bytes, from the base's first element
    layout: Layout
    kind: str  # "attached" to the base's history, "detached", or its "data"

    def of(self, outputs: Tensors, arguments: Tensors, objects: Sequence[object]) -> Tensor:
        base, layout = self.base.of(outputs, arguments, objects), self.layout
        if self.kind == "attached":
            return base.as_strided(layout.shape, layout.strides, (base._offset + self.offset) // layout.dtype.itemsize)
        return wrap((base.data if self.kind == "data" else base)._storage, base._offset + self.offset, layout, Tensor)
