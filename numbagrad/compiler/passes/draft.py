"""A program on its way through the passes, and what every pass asks about its steps."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

from numbagrad.codegen import loops
from numbagrad.core.layout import Layout
from numbagrad.core.plans.loop import Loop
from numbagrad.core.plans.product import Product
from numbagrad.core.plans.steps import Call, Ref, Scalar, Step


class Draft(NamedTuple):
    steps: list[Step]
    temporaries: dict[int, Layout]  # by slot: the buffers that nothing outside the program will see
    operands: set[int]  # the slots of memory that was there before the call

    def assigned_once(self) -> set[int]:
        """The temporaries that a single step writes. They stand for values, which passes may share or drop."""
        writers = collections.Counter(slot for step in self.steps for slot in slots_of(step.writes))
        return {slot for slot, count in writers.items() if count == 1 and slot in self.temporaries}


def slots_of(refs: Iterable[Ref | Scalar]) -> set[int]:
    return {ref.slot for ref in refs}


def can_raise(step: Step) -> bool:
    """Such a step is never dropped, and no write to an operand overtakes it."""
    if isinstance(step, Loop):
        return bool(loops.checks(tuple([store.value for store in step.stores])))
    return step.error is not None if isinstance(step, Call) else getattr(step, "raises", not isinstance(step, Product))
