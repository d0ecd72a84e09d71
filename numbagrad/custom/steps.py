"""The steps of a plan that run a user's code."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from numbagrad.core import dtypes
from numbagrad.core.plans.callback import Callback
from numbagrad.core.plans.code import Code, native_code
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.steps import Allocate, Change, Launch, Ref, Scalar, Word

if TYPE_CHECKING:
    from numbagrad.custom.running import Routine

NUMBERS = {bool: dtypes.bool, int: dtypes.int64, float: dtypes.float64}
_WORK = 1e6  # unknown, so taken to be long enough to release the GIL for
_CALL_ROUTINE = native_code("callback.call_routine")


def in_memory(plan: Plan, x: Ref | Scalar, dtype: dtypes.dtype | None = None) -> Ref:
    return plan.contiguous(x, dtype) if isinstance(x, Ref) else plan.assign(plan.empty((), dtype or NUMBERS[x.type]), x)


@dataclasses.dataclass(frozen=True, slots=True)
class FunctionStep:
    """`fallback` does the same through Python. It runs when the native code fails, to raise the real exception."""

    name: str
    entry: Code
    function: int
    fallback: Callback

    @property
    def reads(self) -> tuple[Ref, ...]:
        return self.fallback.reads

    @property
    def writes(self) -> tuple[Ref, ...]:
        return self.fallback.writes

    def rebind(self, change: Change) -> FunctionStep:
        return dataclasses.replace(self, fallback=self.fallback.rebind(change))

    def lower(self, allocate: Allocate) -> list[Launch]:
        (python,) = self.fallback.lower(allocate)
        words = [word for ref in self.reads + self.writes for word in (ref.slot, ref.offset, *ref.shape)]
        return [Launch(self.entry, [python.code, *python.words, self.function, *words], 1, _WORK, kept=python.kept)]


@dataclasses.dataclass(frozen=True, slots=True)
class RoutineStep:
    """`after[i]` are the words that follow the address and the size of `reads[i]` in the routine's table."""

    name: str
    routine: Routine
    reads: tuple[Ref, ...]
    writes: tuple[Ref, ...]
    after: tuple[tuple[int, ...], ...]
    kept: object  # what holds the global arrays, whose addresses are among those words

    def rebind(self, change: Change) -> RoutineStep:
        return dataclasses.replace(self, reads=tuple(map(change, self.reads)), writes=tuple(map(change, self.writes)))

    def lower(self, allocate: Allocate) -> list[Launch]:
        words = []
        for ref, more in zip(self.reads + self.writes, self.after + ((),) * len(self.writes), strict=True):
            words += [
                ref.slot,
                ref.offset,
                *[x for word in (ref.numel * ref.dtype.itemsize, *more) for x in (-1, word)],
            ]
        table: list[Word] = [self.routine.address, len(words) // 2, *words]
        return [Launch(_CALL_ROUTINE, table, 1, _WORK, error=self.routine.error, kept=self.kept)]
