"""Which sizes and numbers have changed between a function's recordings, and a recording in which those are symbols."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from typing import Any

from numbagrad import symbols
from numbagrad.compiler.guards.places import ABSENT, Entry, Place
from numbagrad.core.layout import Layout
from numbagrad.core.plans.keys import Inputs, signature_of
from numbagrad.core.tensor import Tensor
from numbagrad.runtime.instructions import LIMIT

MAX_SOURCES = 10_000
REMEMBERED = 3  # of each source's latest values


def _words(value: Layout | int | bytes) -> tuple[object, ...]:
    return value.shape + value.strides if isinstance(value, Layout) else (value,)


class _Source:
    """An argument, or a place."""

    def __init__(self) -> None:
        self.latest: list[tuple[object, ...]] = []
        self.changes = 0
        self.varying: set[int] = set()  # which of its words have ever changed

    def note(self, words: tuple[object, ...]) -> None:
        if self.latest and words not in self.latest:
            self.changes += 1
            self.varying.update(i for i, word in enumerate(words) if word != self.latest[-1][i])
        self.latest = [*self.latest, words][-REMEMBERED:]


class Variation:
    """`dynamic` is that of `compile`. A short last batch is no reason for a general program, but a third size is."""

    def __init__(self, dynamic: bool | None) -> None:
        self.is_allowed, self.patience = dynamic is not False, 1 if dynamic else 2  # the second counts changes
        self.sources: dict[object, _Source] = {}
        self.varying_kinds: set[object] = set()  # of arguments, under which something keeps changing
        self.counters: set[object] = set()  # the places in which the function itself changes a number
        self.is_proven = False  # whether a recording has shown that it does nothing that symbols would upset

    def note(self, kind: object, name: object, value: Layout | int | bytes) -> _Source:
        if len(self.sources) >= MAX_SOURCES:
            self.sources, self.varying_kinds = {}, set()
        source = self.sources.setdefault((kind, name, signature_of([value])), _Source())
        source.note(_words(value))
        if source.changes >= self.patience:
            self.varying_kinds.add(kind)
        return source

    def rule_out(self) -> None:
        self.is_allowed = False

    def is_general(self, kind: object) -> bool:
        return self.is_allowed and self.is_proven and (kind in self.varying_kinds or bool(self.counters))


class Symbolised(Inputs):
    """The inputs of one recording. What has never changed stays a number, and what has changed in step is one symbol."""

    def __init__(self) -> None:
        super().__init__(symbols.Tape())
        self.replaced: list[tuple[Place, object, object]] = []  # with what was put there, and what it had held
        self._by_history: dict[tuple[object, ...], Any] = {}
        self._histories: list[tuple[object, ...] | None] = []  # of the words to come. None for one that never changed

    def of(self, value: Layout | int | bytes, source: _Source, varies: bool = False) -> Any:
        """A layout or an int, or a float from its bytes. With `varies`, it is a symbol even if it has not yet changed."""
        histories = zip(*source.latest, strict=True)
        self._histories = [history if varies or i in source.varying else None for i, history in enumerate(histories)]
        if not isinstance(value, bytes):
            made = self.symbolic(value)
            for extent in made.shape if isinstance(made, Layout) else ():
                _ = extent > 1 or symbols.pinned(extent)  # 0 and 1 take other branches nearly everywhere
            return made
        number = symbols.float_from_bits(super().number(struct.unpack("q", value)[0]))
        return number if self._histories[0] and math.isfinite(symbols.hint(number)) else symbols.pinned(number)

    def number(self, value: int, least: int = -LIMIT) -> Any:
        symbol, history = super().number(value, least), self._histories.pop(0)
        if history is None or abs(value) >= LIMIT:
            return symbols.pinned(symbol)
        twin = self._by_history.setdefault(history, symbol) if len(set(history)) > 1 else symbol
        return twin if twin == symbol else symbol

    def replace(self, place: Place, value: object) -> None:
        self.replaced.append((place, value, place.get()))
        place.set(value)

    def stand_in(self, namespace: dict[str, object], name: str, value: object) -> None:
        """`len` and the functions of `math` take only real numbers, so the code that names one gets another."""
        if id(value) in _STAND_INS:
            self.replace(Entry(namespace, name), _STAND_INS[id(value)])

    def put_back(self) -> None:
        """What `replace` has done, but for places that the function has set."""
        while self.replaced:
            place, value, earlier = self.replaced.pop()
            if place.get() is value:
                place.owner.pop(place.key) if earlier is ABSENT else place.set(earlier)


def _length(value: Any) -> int:
    return value.__len__() if isinstance(value, Tensor) and type(value).__len__ is Tensor.__len__ else len(value)


def _on_symbols(function: Callable[..., float]) -> Callable[..., float]:
    return lambda *args: symbols.apply(function, *args) if 0 < len(args) <= 2 else function(*args)


_STAND_INS: dict[int, Callable[..., object]] = {id(len): _length}
for _name in ("cos", "exp", "expm1", "log", "log1p", "log2", "log10", "pow", "sin", "sqrt", "tanh"):
    _STAND_INS[id(getattr(math, _name))] = _on_symbols(getattr(math, _name))
