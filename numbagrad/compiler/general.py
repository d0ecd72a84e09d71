"""A program for any sizes that pass its guards.

It is fused once, on symbols. For new sizes, one template checks the guards and gives each step its numbers. Each step's
own templates then make its table, and those are joined. So a threshold in one step does not split the whole program.
"""

from __future__ import annotations

import copy
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbagrad import symbols
from numbagrad.compiler.build import collector_paused, program_of
from numbagrad.compiler.capture.recorder import Trace
from numbagrad.compiler.memory import release_idle
from numbagrad.compiler.program import Program, SharedBlock
from numbagrad.core import forms, observer
from numbagrad.core.forms import Form, Later, Record, Varies
from numbagrad.core.plans import table
from numbagrad.core.plans.assembler import assemble
from numbagrad.core.plans.keys import Inputs, evaluator_for, signature_of
from numbagrad.core.plans.plan import Plan, Runnable
from numbagrad.core.plans.steps import Error, Ref, Step
from numbagrad.core.plans.templates import Templates
from numbagrad.runtime.jit import builtins

MAX_SIZES = 256  # that a program remembers, with their tables if they have come twice
_parts = Templates()


def _part(form: Form, numbers: bytes) -> tuple[object, ...]:
    """A step's table, and then the objects whose addresses are in it."""
    step, slot, is_racy = form.filled(numbers)
    plan, shared = Plan(step.name, (), ()), SharedBlock(slot)
    plan.finish(())
    plan.launches = [launch._replace(work=0.0) if is_racy else launch for launch in step.lower(shared.allocate)]
    plan.allocate(shared.layout)
    return plan.encode().table, *[launch.kept for launch in plan.launches if launch.kept]


def _part_on_symbols(key: tuple[Form, bytes], made: bytes, inputs: Inputs) -> object:
    again = _part(*map(inputs.symbolic, key))
    if not table.is_like(again[0], made):  # type: ignore[arg-type]
        raise TypeError("a step is lowered differently for symbols")
    return again


def _new_part(key: tuple[Form, bytes]) -> tuple[Any, ...]:
    with observer.unwatched():
        part: Any = _part(*key)
        _parts.note_miss(signature_of(key), functools.partial(_part_on_symbols, key, part[0]))
    return part


@functools.cache
def _part_finder() -> Callable[..., Any]:
    return _parts.finder(_new_part, {})


def _part_for(step: Step, slot: int, is_racy: bool) -> object:
    """Equal steps share their templates wherever their memory is, so slots and offsets count among their numbers."""

    def unplaced(ref: Any) -> Any:
        offset = {"offset": Varies(ref.offset)} if type(ref) is Ref and type(ref.offset) is int else {}
        return ref._replace(slot=Varies(ref.slot), **offset)

    key = forms.packed((step.rebind(unplaced), Varies(slot), is_racy), only_symbols=True)
    if isinstance(key[1], forms.Words):
        return Later(_part_finder(), (key,))
    with symbols.paused():
        return _part_finder()(key)


class Sized(NamedTuple):
    """A general program at one set of sizes."""

    plan: Runnable
    extra: Any


class _Errors(Record):
    """They name the sizes, and are seldom needed, so the steps are lowered again then."""

    __slots__ = ("key", "sized")

    def __init__(self, sized: Callable[[Sequence[object]], Plan], key: object) -> None:
        self.sized, self.key = sized, key

    def __getitem__(self, step: int) -> Error | None:
        return self.sized(self.key).launches[step].error  # type: ignore[arg-type]


class _Steps(forms.Sizeless):
    def __init__(self, program: Program, tape: symbols.Tape) -> None:
        self.program, self.tape = program, tape

    def __call__(self, key: Sequence[object]) -> Program:
        """An ordinary program for the sizes in a key, lowered in Python."""
        plan = copy.copy(self.program)
        parts = plan.operands, plan.buffers, plan.steps, plan.results
        with symbols.paused():
            plan.operands, buffers, plan.steps, results = forms.mapped(parts, evaluator_for(self.tape, key))
            plan.buffers = list(buffers)
            plan.finish(results)
            return plan.encode()


class General:
    """`key` has the values that the trace was recorded for. `extra` is also made anew for each set of sizes."""

    def __init__(self, name: str, trace: Trace, inputs: Inputs, key: tuple[object, ...], extra: object) -> None:
        self.name, self.trace, self.inputs, self.signature, self.extra = name, trace, inputs, signature_of(key), extra
        self._sized: dict[tuple[object, ...], Sized | None] = {}
        self._lock, self._recorded = threading.Lock(), key
        self.is_broken = self.has_served_others = False
        self._built: tuple[_Steps, Callable[..., Any]] | None = None

    @property
    def program(self) -> Program:
        """Its steps are on symbols, and it cannot run."""
        return self._build()[0].program

    def at(self, key: tuple[object, ...]) -> Sized | None:
        """None if these sizes take another branch somewhere, or are an error, which an ordinary call will raise."""
        sized = self._sized.get(key)
        if sized is None and not self.is_broken:
            try:
                sized = (self._built or self._build())[1](key)
            except Exception:
                return None
            if sized is not None:
                self.has_served_others = self.has_served_others or key != self._recorded
                if len(self._sized) >= MAX_SIZES:
                    self._sized = {}
                self._sized[key] = sized if key in self._sized else None
        return sized

    def observable(self, key: tuple[object, ...]) -> Program:
        """For an observer, which reads a plan's steps."""
        return self._build()[0](key)

    def _build(self) -> tuple[_Steps, Callable[..., Any]]:
        with self._lock:
            if self._built is None:
                try:
                    with collector_paused(), observer.suspended():
                        self._built = self._assembled()
                except Exception:  # as when a size is in a closure, which no template could make again
                    self.is_broken = True
                    raise
                release_idle()
        return self._built

    def _assembled(self) -> tuple[_Steps, Callable[..., Any]]:
        tape, templates = self.inputs.tape, Templates()
        with tape.recording(), symbols.guarding(symbols.Guarding.ALL_BUT_DIFFERENCES):
            steps = _Steps(program_of(self.name, self.trace, lowered=False), tape)
            value = Sized(self._linked(steps), self.extra)
        templates.add(self.signature, assemble(tape, value, self.inputs.given))
        return steps, templates.finder(lambda _: None)

    def _linked(self, steps: _Steps) -> Runnable:
        head = copy.copy(steps.program)
        head.buffers = list(head.buffers)
        shared, is_racy = head.allocate(SharedBlock(0).layout), table.is_racy(head)
        parts = tuple([_part_for(step, shared.slot, is_racy) for step in head.steps])
        plan = head.encode().runnable()
        plan.table = Later(builtins.builtin("link.link"), (plan.table, parts))  # type: ignore[assignment]
        plan.kept, plan.errors = (plan.kept, parts), _Errors(steps, self.inputs.key)
        return plan
