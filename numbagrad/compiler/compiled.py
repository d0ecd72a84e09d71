"""A compiled function: its replays by kind of arguments, and when to record, to replay and to give up."""

from __future__ import annotations

import collections
import functools
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any

from numbagrad.compiler import purity, trees
from numbagrad.compiler.capture import Capture, definition_of
from numbagrad.compiler.explain import explain
from numbagrad.compiler.guard import first_failure
from numbagrad.compiler.places import Place, contents
from numbagrad.compiler.recompute import Call
from numbagrad.compiler.recording import Refusal, Used
from numbagrad.compiler.replay import MISS, OVERLAP, Built, Replay
from numbagrad.core import observer
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.plan import Plan
from numbagrad.core.tensor import Tensor
from numbagrad.runtime import builtins

MAX_KINDS = 32  # of arguments: shapes, dtypes and Python values
MAX_VARIANTS = 6  # for one kind, such as training and evaluation
MAX_REFUSALS = 3  # in a row for one kind, which leaves room for state that is set up lazily
# Each recording spends one credit and each replay earns a little, so recording never becomes the main cost.
MAX_CREDIT, CREDIT_PER_REPLAY = 48.0, 0.02
_plain_key = builtins.builtin("arguments.plain_key")


class CompileWarning(UserWarning):
    """A compiled function ran uncompiled."""


class Unsupported(RuntimeError):
    """A function that was compiled with `fullgraph=True` could not be."""


def _describe(value: Any) -> object:
    """The part of a key for one argument."""
    if isinstance(value, Tensor):
        grad = value._grad
        return (
            value._layout,
            type(value),
            value.requires_grad,
            value._node is None,
            grad is not None and (grad._layout, grad._requires_grad),
            value._hooks is None and value._accumulated is None,
        )
    if isinstance(value, purity.ATOMS):
        return type(value), repr(value) if isinstance(value, float) else value
    if isinstance(value, types.MethodType):
        return id(value.__func__), id(value.__self__)
    return id(value)  # the guard keeps it alive


def _signature(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[object, tuple[Tensor, ...]]:
    """A key for the arguments, and the distinct tensors among them."""
    leaves: list[Any] = []
    structure = trees.flatten((args, kwargs), leaves)
    tensors = {id(leaf): leaf for leaf in leaves if isinstance(leaf, Tensor)}
    numbers = {address: number for number, address in enumerate(tensors)}
    repeats = [numbers.get(id(leaf)) for leaf in leaves]
    return (is_grad_enabled(), structure, tuple(map(_describe, leaves)), *repeats), tuple(tensors.values())


class Compiled:
    """Does what `uncompiled` does. See `numbagrad.compile`."""

    def __init__(self, function: Callable[..., Any], fullgraph: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self.uncompiled, self.fullgraph = function, fullgraph
        self.replays: dict[object, list[Replay]] = {}
        self.refusals: dict[Refusal, None] = {}
        self.recordings = 0  # how many calls have been recorded
        self._refused: collections.Counter[object] = collections.Counter()
        self._unsettled: collections.Counter[object] = collections.Counter()  # refusals that a replay makes up for
        self._places: dict[object, tuple[Place, ...]] = {}
        self._patterns: set[Used] = set()
        self._built, self._credit, self._lock = Built(), MAX_CREDIT, threading.RLock()
        self._without_gradients = ""  # why calls that join a graph are no longer recorded

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.uncompiled, self.fullgraph)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        watching = observer.current()
        if watching and not _accepts_programs(watching):
            return self.uncompiled(*args, **kwargs)
        key, tensors = None if kwargs else _plain_key(*args), args
        if key is None:
            key, tensors = _signature(args, kwargs)
        kind = key
        state: tuple[Any, ...] = ()
        if places := self._places and self._places.get(kind):
            state = contents(places)
            key, tensors = _signature((args, state), kwargs)
            key = key, places
        for replay in self.replays.get(key, ()):
            if not first_failure(replay.table):
                joins_graph = replay.recording.backward
                call = Call(self, replay, (args, kwargs, state), places or (), tensors) if joins_graph else None
                result = replay.run(call, tensors, watching or observer.run_unobserved)
                if result is OVERLAP:
                    return self._fall_back("writes a tensor that shares memory with another input", args, kwargs)
                if result is not MISS:
                    self._credit += CREDIT_PER_REPLAY
                    if self._unsettled:
                        self._unsettled.pop(key, None)
                    return result
        return self._record(kind, key, args, kwargs, list(tensors))

    def _record(self, kind: object, key: object, args: Any, kwargs: Any, tensors: list[Tensor]) -> Any:
        """`kind` describes the arguments alone, and `key` also what the function carries from call to call."""
        if max(self._refused[key], self._unsettled[key]) >= MAX_REFUSALS:
            return self.uncompiled(*args, **kwargs)
        if self._without_gradients and is_grad_enabled():
            return self._fall_back(self._without_gradients, args, kwargs)
        if self._credit < 1:
            cause = "needs a new recording at almost every call: a shape or a Python value that it reads keeps changing"
            return self._fall_back(cause + self._changing(key), args, kwargs)
        with self._lock:
            self._credit, self.recordings = min(self._credit, MAX_CREDIT) - 1, self.recordings + 1
            capture = Capture(self.uncompiled, args, kwargs, self._places.get(kind, ()), tensors, self._patterns)
            if capture.recording:
                self._refused.pop(key, None)
                self._unsettled.pop(key, None)
                replays = [Replay(capture.recording, self._built), *self.replays.get(key, ())]
                _keep(self.replays, key, replays[:MAX_VARIANTS])
            elif capture.refusal:
                counts = self._refused if capture.refusal.lasting else self._unsettled
                counts[key] += 1
                if capture.refusal.lasting or counts[key] >= MAX_REFUSALS:
                    self._report(capture.refusal, key)
            else:
                places = {place.identity: place for place in (*capture.places, *capture.more_places)}
                _keep(self._places, kind, tuple(places.values()))
        return capture.result

    def _changing(self, key: object) -> str:
        broken = (fact.source for replay in self.replays.get(key, ())[:1] for fact in replay.recording.guard.broken())
        return next((f", `{source.path}`" + (f" (at {source.line})" if source.line else "") for source in broken), "")

    def _fall_back(self, cause: str, args: Any, kwargs: Any) -> Any:
        self._report(Refusal(cause, None, True), None)
        return self.uncompiled(*args, **kwargs)

    def _report(self, refusal: Refusal, key: object) -> None:
        refusal = refusal._replace(line=refusal.line or definition_of(self.uncompiled))
        name, first = getattr(self.uncompiled, "__qualname__", type(self.uncompiled).__name__), not self.refusals
        if len(self.refusals) < MAX_KINDS:
            self.refusals[refusal] = None
        if self.fullgraph:
            self._refused.pop(key, None)
            self._unsettled.pop(key, None)
            raise Unsupported(f"{name} cannot be compiled: {refusal}")
        if first:
            warnings.warn(f"{name} runs uncompiled: {refusal}", CompileWarning, stacklevel=4)

    def learn(self, used: Used) -> None:
        """A backward pass had to run the function again. Record it so that the next one need not."""
        self._patterns.add(used)
        self._forget_graphs()

    def give_up_gradients(self, cause: str) -> None:
        """A backward pass had to run the function again, and no program could spare the next one that."""
        self._without_gradients = cause
        self._forget_graphs()

    def _forget_graphs(self) -> None:
        self.replays = {key: [r for r in replays if not r.recording.backward] for key, replays in self.replays.items()}

    @property
    def programs(self) -> list[Plan]:
        """The forward and backward programs of the latest recording for each kind of arguments, newest first."""
        built = [replays[0].programs for replays in reversed(self.replays.values()) if replays]
        return [
            plan for programs in built for plan in (programs.forward, *[p for p, _, _ in programs.backward.values()])
        ]

    def explain(self) -> None:
        """Print each program's kernels, memory and guards, and why anything ran uncompiled."""
        print(explain([replays[0] for replays in self.replays.values() if replays], list(self.refusals)))


def _keep(table: dict[object, Any], key: object, value: object) -> None:
    """Add the newest entry, and drop the oldest if there are too many."""
    table.pop(key, None)
    table[key] = value
    if len(table) > MAX_KINDS:
        del table[next(iter(table))]


def _accepts_programs(watching: observer.Observer | None) -> bool:
    return watching is None or (watching.accepts_programs and _accepts_programs(watching.outer))
