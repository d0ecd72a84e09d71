"""Templates: a planner's run on symbolic sizes, which native code repeats for any others that pass its guards.

The templates for one signature form a tree. Two runs of a planner compute the same until a guard sends them different
ways, so a guard that fails leads into another template's code, at the end of what they share.
"""

from __future__ import annotations

import os
import threading
from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

from numbagrad import symbols
from numbagrad.core.forms import Sizeless
from numbagrad.core.plans.assembler import Instruction, Template, assemble
from numbagrad.core.plans.keys import Inputs
from numbagrad.runtime import abi, instructions
from numbagrad.runtime.instructions import Op
from numbagrad.runtime.jit import builtins
from numbagrad.runtime.threads import get_num_threads

# A trace takes as long as this many plans. So it waits for as many misses, or else is earned by the templates' hits.
PRICE, HITS_FOR_A_MISS = 12, 4
MOST_TEMPLATES = 512  # for a signature. Only a planner that pins a size comes near it
MOST_SIGNATURES = 1024  # for a planner
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def traced(make: Callable[[Inputs], object]) -> Template:
    """The template of what `make` gives, on a new tape."""
    with symbols.Tape().recording() as tape:
        inputs = Inputs(tape)
        value = make(inputs)
    return assemble(tape, value, inputs.given)


class _Branch(NamedTuple):
    template: Template
    memory: array[int]  # its code
    exits: dict[int | None, tuple[_Branch, array[int]]]  # by the position of a guard: where it leads if it fails


class Family:
    """The templates for one signature."""

    def __init__(self) -> None:
        self.record = array("q", bytes(instructions.FAMILY.itemsize))
        self.root: _Branch | None = None
        self.count, self.credit, self.threads = 0, 0.0, get_num_threads()

    def has_earned_a_trace(self) -> bool:
        """Count a miss, for less once there are many templates that do not fit."""
        hits, self.record[2] = self.record[2], 0
        self.credit = min(self.credit + 1 / (1 + self.count / 4) + hits / HITS_FOR_A_MISS, 4 * PRICE)
        if self.credit < PRICE or self.count >= MOST_TEMPLATES:
            return False
        self.credit -= PRICE
        return True

    def add(self, template: Template) -> None:
        """Link it from the guard at which its sizes have left the tree."""
        branch = _Branch(template, array("q", [word for instruction in template.code for word in instruction]), {})
        self.record[1] = max(self.record[1], template.registers)
        self.count += 1
        if self.root is None:
            self.root, self.record[0] = branch, branch.memory.buffer_info()[0]
            return
        earlier = self.root
        while True:
            code = earlier.template.code
            shared = next(i for i, pair in enumerate(zip(code, template.code, strict=False)) if _parts_ways(*pair))
            guard = next((i for i in range(shared, len(code)) if Op.LESS <= code[i][0] < Op.NEW_INT), None)
            if guard not in earlier.exits:
                break
            earlier = earlier.exits[guard][0]
        if guard is not None:  # otherwise the guards are the same, and the sizes were out of range
            entry = array("q", [branch.memory.buffer_info()[0] + shared * instructions.INSTRUCTION.itemsize, shared])
            earlier.exits[guard] = branch, entry
            earlier.memory[(guard + 1) * len(code[guard]) - 1] = entry.buffer_info()[0]


def _parts_ways(a: Instruction, b: Instruction) -> bool:
    return a != b or a[0] >= Op.NEW_INT


class Templates(dict[object, tuple[int, Family]], Sizeless):
    """The families of one planner, by signature, as native code reads them."""

    def __init__(self) -> None:
        self.waiting: dict[object, Family] = {}  # those with no template yet

    def note_miss(self, signature: object, make: Callable[[Inputs], object]) -> None:
        """Trace `make` if this signature has missed often enough."""
        family = self[signature][1] if signature in self else self.waiting.get(signature)
        if family is None:
            if len(self.waiting) >= MOST_SIGNATURES:
                self.waiting.clear()
            family = self.waiting[signature] = Family()
        if family.has_earned_a_trace():
            try:
                self.add(signature, traced(make))
            except (TypeError, OverflowError):  # the planner cannot run on symbols, and goes on as it is
                family.credit = -100.0 * PRICE

    def add(self, signature: object, template: Template) -> None:
        abi.state.instantiate = builtins.native_address("templates.instantiate")
        with _lock:
            if signature in self and self[signature][1].threads == get_num_threads():
                self[signature][1].add(template)
                return
            if len(self) >= MOST_SIGNATURES:
                del self[next(iter(self))]
            self.waiting.pop(signature, None)
            (family := Family()).add(template)
            self[signature] = family.record.buffer_info()[0], family

    def finder(self, on_miss: Callable[[Any], object], cache: dict[Any, Any] | None = None) -> Callable[..., Any]:
        """A native `find(key, *operands)`, which gives a template's value, or else `on_miss(key)`.

        The values for keys that keep coming go into the cache, which counts towards the limit on plans.
        """
        return builtins.builtin("dispatch.find", bound=(self, on_miss, cache))

    def forget(self) -> None:
        self.clear()
        self.waiting.clear()
