"""Rolling a long recording up again.

A loop of thousands of small ops leaves as many copies of its body, and the passes would fuse each one afresh. So the
runs are cut into blocks that repeat, each distinct block is built once, and the program calls it with its addresses.
"""

from __future__ import annotations

import dataclasses
import operator
from array import array
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from numbagrad.compiler.passes.chain import serial_words
from numbagrad.compiler.passes.draft import slots_of
from numbagrad.compiler.passes.runs import Runs
from numbagrad.compiler.program import Program, optimised
from numbagrad.core import dtypes
from numbagrad.core.layout import Layout, layout_of
from numbagrad.core.plans.code import kernel_code
from numbagrad.core.plans.steps import Allocate, Change, Launch, Ref, Step, aligned
from numbagrad.runtime import abi
from numbagrad.runtime.jit.kernel import Kernel

LONG = 8192  # runs. A shorter recording is fused as a whole
SHORTEST, LONGEST = 128, 2048  # runs in a block
_ROUTINE = kernel_code(Kernel("chain.run_routine"))


class _Body(NamedTuple):
    """A block, built. Its slots are its parameters, and then its own buffers, which lie in scratch memory."""

    words: array[int]  # the number of those buffers, each one's offset, and then its launches as a chain has them
    written: list[int]  # which of the parameters
    scratch: int
    work: float


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Routine:
    """One call of a body. Each parameter is two words: which of `refs` it lies in, and its offset there."""

    body: _Body
    parameters: array[int]
    refs: tuple[Ref, ...]
    name: str = "routine"
    raises: bool = False

    @property
    def reads(self) -> tuple[Ref, ...]:
        return self.refs

    @property
    def writes(self) -> tuple[Ref, ...]:
        return tuple([self.refs[i] for i in {self.parameters[2 * position] for position in self.body.written}])

    def rebind(self, change: Change) -> Routine:
        return Routine(self.body, self.parameters, tuple(map(change, self.refs)))

    def lower(self, allocate: Allocate) -> list[Launch]:
        body, parameters = self.body, self.parameters
        words = [body.words.buffer_info()[0], parameters.buffer_info()[0], len(parameters) // 2]
        words += [word for ref in self.refs for word in ref[:2]]
        return [Launch(_ROUTINE, list(words), 1, body.work, body.scratch, kept=(body.words, parameters))]


def _blocks(runs: Runs) -> Iterator[tuple[int, int, bool]]:
    """Ranges of runs, and whether each is a block. In a loop, a block is a whole number of periods."""
    numbers = {recipe: i for i, recipe in enumerate(dict.fromkeys(runs.recipes))}
    text = "".join([chr(numbers[recipe] % 0xD000 + 1) if recipe.is_small else "\0" for recipe in runs.recipes])
    start = 0
    while start < len(text):
        limit = text.find("\0", start, start + LONGEST)
        limit = min(start + LONGEST, len(text)) if limit < 0 else limit
        again = text.find(text[start : start + SHORTEST], start + SHORTEST, limit + SHORTEST)
        stop = again if again > 0 else min(limit, start + SHORTEST)
        yield start, max(stop, start + 1), stop - start >= SHORTEST
        start = max(stop, start + 1)


class _Roller:
    def __init__(self, runs: Runs, buffers: Mapping[int, Layout], outputs: set[int], slots: int) -> None:
        self.runs, self.buffers, self.outputs, self.free_slot = runs, buffers, outputs, slots
        self.words = np.asarray(runs.words).reshape(-1, 2)
        self.firsts = np.append(np.asarray(runs.starts) // 2, len(self.words))  # each run's first operand
        self.last_use = np.full(slots + 1, -1)  # by slot, as a position among the operands. None has the last place
        self.last_use[self.words[:, 0]] = np.arange(len(self.words))
        self.last_use[list(outputs)] = len(self.words)
        self.hosts, self.offsets = np.arange(slots + 1), np.zeros(slots + 1, np.int64)  # where each slot has gone
        self.bodies: dict[object, _Body] = {}
        self.kept = {slot: buffers[slot] for slot in outputs}  # the program's buffers

    def inline(self, start: int, stop: int) -> list[Step]:
        def moved(ref: Any) -> Any:
            if self.hosts[ref.slot] == ref.slot:
                self.kept |= {ref.slot: self.buffers[ref.slot]} if ref.slot in self.buffers else {}
                return ref
            return Ref(int(self.hosts[ref.slot]), ref.offset + int(self.offsets[ref.slot]), ref.layout)

        return [step.rebind(moved) for step in self.runs.steps(start, stop)]

    def routine(self, start: int, stop: int) -> Routine:
        runs, recipes = self.runs, tuple(self.runs.recipes[start:stop])
        slots, offsets = self.words[self.firsts[start] : self.firsts[stop]].T
        own = [
            slot
            for first, x in zip(runs.buffers[start:stop], recipes, strict=True)
            for slot in range(first, first + x.buffers)
        ]
        numbers = {slot: i for i, slot in enumerate(dict.fromkeys([*own, *slots.tolist()]))}
        named, pattern = np.array(list(numbers)), np.array([numbers[slot] for slot in slots.tolist()], np.int64)
        bases = np.zeros(len(named), np.int64)
        bases[pattern[::-1]] = offsets[::-1]  # what was there before is addressed from where the block first uses it
        bases[: len(own)] = 0
        is_shared = (self.last_use[named] >= self.firsts[stop]) | (np.arange(len(named)) >= len(own))
        is_shared &= named >= 0
        key = recipes, pattern.tobytes(), (offsets - bases[pattern]).tobytes(), is_shared.tobytes()
        if key not in self.bodies:
            self.bodies[key] = self._body(
                start, stop, dict(zip(numbers, bases.tolist(), strict=True)), named[is_shared].tolist()
            )
        self._gather([slot for slot in named[: len(own)][is_shared[: len(own)]].tolist() if slot not in self.outputs])
        shared = named[is_shared]
        hosts, which = np.unique(self.hosts[shared], return_inverse=True)
        parameters = array("q", np.stack([which, self.offsets[shared] + bases[is_shared]], 1).tobytes())
        self.kept |= {slot: self.buffers[slot] for slot in hosts.tolist() if slot in self.buffers}
        return Routine(self.bodies[key], parameters, tuple([Ref(slot, 0, _BYTE) for slot in hosts.tolist()]))

    def _gather(self, slots: list[int]) -> None:
        """Put the values that outlive a block in one buffer, so that the later passes have few to place."""
        size = 0
        for slot in slots:
            span = self.buffers[slot].span
            size = aligned(size) if span >= 64 else -(-size // abi.WORD) * abi.WORD
            self.hosts[slot], self.offsets[slot], size = self.free_slot, size, size + span
        self.kept[self.free_slot] = layout_of((size,), dtypes.uint8)
        self.free_slot += 1

    def _body(self, start: int, stop: int, bases: dict[int, int], shared: list[int]) -> _Body:
        def rebased(ref: Any) -> Any:
            return Ref(ref.slot, ref.offset - bases[ref.slot], ref.layout) if type(ref) is Ref else ref

        steps = [step.rebind(rebased) for step in self.runs.steps(start, stop)]
        temporaries = {slot: self.buffers[slot] for slot in bases.keys() - shared if slot >= 0}
        draft = optimised(steps, temporaries, set(shared), set())
        program = Program("routine", draft, [Ref(slot, 0, _BYTE) for slot in shared], {})
        launches = program.lower()
        starts = [0, *np.cumsum([aligned(layout.span) for layout in program.buffers]).tolist()]
        words = array("q", map(operator.index, [len(program.buffers), *starts, *serial_words([launches])]))
        written = slots_of(ref for step in program.steps for ref in step.writes)
        scratch = starts[-1] + max([aligned(launch.scratch) for launch in launches], default=0)
        return _Body(
            words, [i for i in range(len(shared)) if i + 1 in written], scratch, sum(x.work + 10 for x in launches)
        )


_BYTE = layout_of((), dtypes.uint8)  # the passes know a routine's memory only by its slots


def in_routines(
    runs: Runs, buffers: Mapping[int, Layout], outputs: set[int], slots: int
) -> tuple[list[Step], dict[int, Layout]]:
    """The steps, with each block of small ones as a routine, and the buffers that are left. `slots` counts them all."""
    roller = _Roller(runs, buffers, outputs, slots)
    steps: list[Step] = []
    for start, stop, is_block in _blocks(runs):
        steps += [roller.routine(start, stop)] if is_block else roller.inline(start, stop)
    return steps, roller.kept
