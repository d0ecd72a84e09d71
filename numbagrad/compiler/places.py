"""Places where a function keeps tensors between calls, as in `self.hidden = h.detach()`.

Once a recording has seen a place change, what it holds is passed as one more argument, and stored as one more result.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from numbagrad.core.tensor import Tensor

ABSENT: Any = object()


@dataclasses.dataclass(frozen=True, eq=False)
class Place:
    owner: Any
    key: Any = None

    @property
    def identity(self) -> tuple[int, Any]:
        return id(self.owner), self.key

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError


class Entry(Place):
    """An item of a dict, and so also an attribute or a global."""

    def get(self) -> Any:
        return dict.get(self.owner, self.key, ABSENT)

    def set(self, value: Any) -> None:
        dict.__setitem__(self.owner, self.key, value)


class Attribute(Place):
    """A slot, or the contents of a closure's cell."""

    def get(self) -> Any:
        try:
            return getattr(self.owner, self.key)
        except (AttributeError, ValueError):  # the second is for an empty cell
            return ABSENT

    def set(self, value: Any) -> None:
        setattr(self.owner, self.key, value)


class Elements(Place):
    """All of a list."""

    def get(self) -> Any:
        return tuple(self.owner)

    def set(self, value: Any) -> None:
        self.owner[:] = value


class Data(Place):
    """The memory of a tensor that is given other `.data`."""

    def get(self) -> Any:
        return self.owner

    def set(self, value: Any) -> None:
        self.owner.data = value


def contents(places: Sequence[Place]) -> tuple[Any, ...]:
    return tuple([place.get() for place in places])


def store(places: Sequence[Place], values: Sequence[Any]) -> None:
    for place, value in zip(places, values, strict=True):
        if value is not ABSENT:
            place.set(value)


def holds_tensors(value: Any) -> bool:
    return isinstance(value, Tensor) or (isinstance(value, tuple) and bool(value) and all(map(holds_tensors, value)))


class Change(NamedTuple):
    place: Place
    was: Any

    @property
    def can_be_carried(self) -> bool:
        now = self.place.get()
        grown = isinstance(now, tuple) and isinstance(self.was, tuple) and len(now) != len(self.was)
        return holds_tensors(self.was) and holds_tensors(now) and not grown

    @property
    def may_settle(self) -> bool:
        """Whether the next call may well change nothing: a cache was filled, or a switch set, as by `train()`."""
        return self.was is ABSENT or self.was is None or isinstance(self.was, bool)
