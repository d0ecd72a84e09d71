"""Which sizes and numbers have changed between a function's recordings."""

from typing import TypeAlias

from numbagrad.core.layout import Layout
from numbagrad.core.plans.keys import signature_of

Value: TypeAlias = Layout | int | bytes  # as a `Signature` has them
MAX_HISTORIES = 10_000
REMEMBERED = 3  # of a history's latest values


class History:
    """That of an argument, or of a place. A value's words are its extents and its strides, or else the number."""

    def __init__(self) -> None:
        self.latest: list[tuple[object, ...]] = []
        self.changes = 0
        self.varying: set[int] = set()  # the words that have ever changed

    def note(self, value: Value) -> None:
        words = value.shape + value.strides if isinstance(value, Layout) else (value,)
        if self.latest and words not in self.latest:
            self.changes += 1
            self.varying.update(i for i, word in enumerate(words) if word != self.latest[-1][i])
        self.latest = [*self.latest, words][-REMEMBERED:]


class Variation:
    """`dynamic` is that of `compile`. A short last batch is no reason for a general program, but a third size is."""

    def __init__(self, dynamic: bool | None) -> None:
        self.is_allowed, self.patience = dynamic is not False, 1 if dynamic else 2  # the second counts changes
        self.is_proven = False  # whether the latest recording has shown that the function has no side effect
        self.counters: set[object] = set()  # the places in which the function itself changes a number
        self._histories: dict[object, History] = {}
        self._varying_kinds: set[object] = set()  # of arguments, under which something keeps changing

    def note(self, kind: object, name: object, value: Value) -> History:
        if len(self._histories) >= MAX_HISTORIES:
            self._histories, self._varying_kinds = {}, set()
        history = self._histories.setdefault((kind, name, signature_of([value])), History())
        history.note(value)
        if history.changes >= self.patience:
            self._varying_kinds.add(kind)
        return history

    def rule_out(self) -> None:
        """From now on each set of sizes gets a program of its own."""
        self.is_allowed = False

    def is_general(self, kind: object) -> bool:
        """Whether the next recording is to be on symbols."""
        return self.is_allowed and self.is_proven and (kind in self._varying_kinds or bool(self.counters))
