"""A guard: facts about Python objects, which native code checks in a few nanoseconds each."""

from array import array
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from numbagrad.core.tensor import Tensor
from numbagrad.runtime import abi, builtins
from numbagrad.runtime.abi import Check

ABSENT: Any = object()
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


class Guard:
    """Add facts, then `seal`. After that, `first_failure(guard.table)` is 0 for as long as they all hold."""

    def __init__(self) -> None:
        self.rows: list[tuple[int, int, int, int]] = []
        self.sources: list[Source] = []
        self.table = b""
        self._kept: list[object] = []  # an object that is compared by address must not be freed

    def _add(self, source: Source, kind: Check, subject: object, key: int, expected: int, *kept: object) -> None:
        self.rows.append((kind, id(subject), key, expected))
        self.sources.append(source)
        self._kept += (subject, *kept)

    def _words(self, values: list[object]) -> int:
        words = array("q", map(_address, values))
        self._kept += (words, values)
        return words.buffer_info()[0]

    def item(self, source: Source, namespace: Mapping[str, Any], key: str) -> None:
        value = namespace.get(key, ABSENT)
        self._add(source, Check.ITEM, namespace, id(key), _address(value), key, value)

    def attribute(self, source: Source, owner: object, name: str, value: object) -> None:
        self._add(source, Check.ATTRIBUTE, owner, id(name), _address(value), name, value)

    def entries(self, source: Source, mapping: dict[Any, Any], was: dict[Any, Any], free: Collection[Any] = ()) -> None:
        """The dict is as it was, but for the values of the `free` keys."""
        pairs = [part for key, value in was.items() for part in (key, ABSENT if key in free else value)]
        self._add(source, Check.ENTRIES, mapping, len(was), self._words(pairs))

    def elements(self, source: Source, sequence: list[Any]) -> None:
        self._add(source, Check.ELEMENTS, sequence, len(sequence), self._words(list(sequence)))

    def members(self, source: Source, collection: set[Any]) -> None:
        was = frozenset(collection)
        self._add(source, Check.EQUAL, collection, 0, id(was), was)

    def class_of(self, source: Source, value: object) -> None:
        self._add(source, Check.WORD, value, _offset(abi.OBJECT, "type"), id(type(value)), type(value))

    def tensor(self, source: Source, tensor: Tensor) -> None:
        for slot in ("storage", "layout", "requires_grad", "node", "offset"):
            value = getattr(tensor, "_" + slot)
            self._add(source, Check.WORD, tensor, _offset(abi.TENSOR, slot), id(value), value)

    def gradient(self, source: Source, tensor: Tensor, grad: Tensor | None) -> None:
        layout = None if grad is None else grad._layout
        self._add(source.then(".grad"), Check.GRADIENT, tensor, 0, id(layout), layout)

    def keep(self, *values: object) -> None:
        """A key holds their addresses, which no other object may take over."""
        self._kept += values

    def seal(self) -> None:
        self.table = array("q", [len(self.rows), *[word for row in self.rows for word in row]]).tobytes()

    def broken(self) -> list[Source]:
        """Every fact that no longer holds."""
        rows = zip(self.rows, self.sources, strict=True)
        return [source for row, source in rows if first_failure(array("q", (1, *row)).tobytes())]


def _offset(record: abi.Record, field: str) -> int:
    assert record.fields
    return record.fields[field][1]
