"""A guard: facts about Python objects, which native code checks in a few nanoseconds each."""

from array import array
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from numbagrad.compiler.places import ABSENT, Attribute, Change, Data, Elements, Entry, Place
from numbagrad.core.tensor import Tensor
from numbagrad.runtime import abi, builtins
from numbagrad.runtime.abi import Check

_DICT_LENGTH, _SET_LENGTH = object.__basicsize__, object.__basicsize__ + abi.WORD  # where CPython keeps them
first_failure = builtins.builtin("guard.first_failure", builtins.METH_O, (float, int, str))
overlaps = builtins.builtin("guard.overlaps")


class Source(NamedTuple):
    """How a value was reached. `line` is where the user's code named it, or None if only the library reads it."""

    path: str
    line: str | None

    def then(self, step: str) -> "Source":
        return Source(self.path + step, self.line)


def _address(value: object) -> int:
    return 0 if value is ABSENT else id(value)


class Fact(NamedTuple):
    source: Source
    row: tuple[int, int, int, int]
    changes: Callable[[], list[Change]]  # what has broken it, where that can be told


def _change_of(place: Place, was: Any) -> Callable[[], list[Change]]:
    return lambda: [Change(place, was)]


class Guard:
    """Add facts, then `seal`. After that, `first_failure(guard.table)` is 0 for as long as they all hold."""

    def __init__(self) -> None:
        self.facts: list[Fact] = []
        self.table = b""
        self._kept: list[object] = []  # an object that is compared by address must not be freed

    def _add(
        self,
        source: Source,
        kind: Check,
        subject: object,
        key: int,
        expected: int,
        *kept: object,
        changes: Callable[[], list[Change]] = list,
    ) -> None:
        self.facts.append(Fact(source, (kind, id(subject), key, expected), changes))
        self._kept += (subject, *kept)

    def _words(self, values: list[object]) -> int:
        words = array("q", map(_address, values))
        self._kept += (words, values)
        return words.buffer_info()[0]

    def item(self, source: Source, namespace: Mapping[str, Any], key: str) -> None:
        value = namespace.get(key, ABSENT)
        changes = _change_of(Entry(namespace, key), value)
        self._add(source, Check.ITEM, namespace, id(key), _address(value), key, value, changes=changes)

    def attribute(self, source: Source, owner: object, name: str, value: object) -> None:
        changes = _change_of(Attribute(owner, name), value)
        self._add(source, Check.ATTRIBUTE, owner, id(name), _address(value), name, value, changes=changes)

    def entries(self, source: Source, mapping: dict[Any, Any], was: dict[Any, Any], free: Collection[Any] = ()) -> None:
        """The dict is as it was, but for the values of the `free` keys."""
        held = {key: ABSENT if key in free else value for key, value in was.items()}

        def changes() -> list[Change]:
            if list(dict.keys(mapping))[: len(held)] != list(held):
                return []  # one is gone, or they are in another order
            found = [Change(Entry(mapping, key), held.get(key, ABSENT)) for key in mapping if key not in free]
            return [change for change in found if change.place.get() is not change.was]

        if held:
            pairs = [part for pair in held.items() for part in pair]
            self._add(source, Check.ENTRIES, mapping, len(was), self._words(pairs), changes=changes)
        else:  # as most of a module's are
            self._add(source, Check.WORD, mapping, _DICT_LENGTH, 0, changes=changes)

    def elements(self, source: Source, sequence: list[Any]) -> None:
        changes = _change_of(Elements(sequence), tuple(sequence))
        self._add(source, Check.ELEMENTS, sequence, len(sequence), self._words(list(sequence)), changes=changes)

    def members(self, source: Source, collection: set[Any]) -> None:
        was = frozenset(collection)
        if was:
            self._add(source, Check.EQUAL, collection, 0, id(was), was)
        else:
            self._add(source, Check.WORD, collection, _SET_LENGTH, 0)

    def class_of(self, source: Source, value: object) -> None:
        self._add(source, Check.WORD, value, _offset(abi.OBJECT, "type"), id(type(value)), type(value))

    def tensor(self, source: Source, tensor: Tensor) -> None:
        memory = tensor._storage

        def other_data() -> list[Change]:
            return [] if tensor._storage is memory else [Change(Data(tensor), tensor)]

        for slot in ("storage", "layout", "offset", "requires_grad", "node"):
            value, changes = getattr(tensor, "_" + slot), list if slot in ("requires_grad", "node") else other_data
            self._add(source, Check.WORD, tensor, _offset(abi.TENSOR, slot), id(value), value, changes=changes)

    def gradient(self, source: Source, tensor: Tensor, grad: Tensor | None) -> None:
        layout = None if grad is None else grad._layout
        self._add(source.then(".grad"), Check.GRADIENT, tensor, 0, id(layout), layout)

    def keep(self, *values: object) -> None:
        """A key holds their addresses, which no other object may take over."""
        self._kept += values

    def seal(self) -> None:
        rows = dict.fromkeys(fact.row for fact in self.facts)
        self.table = array("q", [len(rows), *[word for row in rows for word in row]]).tobytes()

    def broken(self) -> list[Fact]:
        """Every fact that no longer holds, but for those about gradients, which a call may set."""
        facts = [fact for fact in self.facts if fact.row[0] != Check.GRADIENT]
        return [fact for fact in facts if first_failure(array("q", (1, *fact.row)).tobytes())]


def _offset(record: abi.Record, field: str) -> int:
    assert record.fields
    return record.fields[field][1]
