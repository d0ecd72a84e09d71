"""Keeps a function that seldom replays from being slower than it is uncompiled."""

# A recording spends credit and each replay earns a little, so recording never becomes the main cost.
MAX_CREDIT, CREDIT_PER_REPLAY = 48.0, 0.02
GENERAL_COST = 3  # for a recording on symbols. Any other costs 1
MAX_REST = 63  # calls


class Budget:
    __slots__ = ("credit", "misses", "price", "rest")

    def __init__(self) -> None:
        self.credit = MAX_CREDIT
        self.price = 0  # once the credit has run out, each recording costs twice as much as the one before
        self.misses = 0  # calls in a row that have looked for a replay, and run uncompiled
        self.rest = 0  # calls to come that will not look, since that takes time too

    def spend(self, cost: int) -> None:
        self.credit = min(self.credit, MAX_CREDIT) - cost * max(self.price, 1)
        self.price *= 2 if cost == 1 else 1

    def note_miss(self) -> None:
        self.misses += 1
        self.rest = min(self.misses // 8 * self.misses, MAX_REST)

    def go_without(self, may_rest: bool) -> None:
        """A call needs a recording, and there is no credit for one."""
        self.price = self.price or 2
        if may_rest:
            self.note_miss()
