"""A compiled function: its replays by kind of arguments, and when to record, to replay and to give up."""

from __future__ import annotations

import collections
import functools
import pkgutil
import sys
import threading
import types
import warnings
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from numbagrad.compiler.build import Built
from numbagrad.compiler.call import Capture, Refusal, definition_of
from numbagrad.compiler.explain import explain
from numbagrad.compiler.guards import opcodes, purity
from numbagrad.compiler.guards.facts import Facts, Source, check
from numbagrad.compiler.guards.signature import Signature
from numbagrad.compiler.replay.run import MISS, OVERLAP, UNCOMPILED, Replay
from numbagrad.core import observer
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.plans.plan import Plan
from numbagrad.core.tensor import Tensor
from numbagrad.runtime.jit import builtins

T = TypeVar("T")

MAX_KINDS = 32  # of arguments: shapes, dtypes and Python values
MAX_VARIANTS = 6  # for one kind, such as training and evaluation
MAX_REFUSALS = 3  # in a row for one kind, which leaves room for state that is set up lazily
MAX_PLACES = 100_000
# Each recording spends one credit and each replay earns a little, so recording never becomes the main cost.
MAX_CREDIT, CREDIT_PER_REPLAY = 48.0, 0.02
_plain_key = builtins.builtin("arguments.plain_key")


class CompileWarning(UserWarning):
    """A compiled function ran uncompiled."""


class Unsupported(RuntimeError):
    """A function that was compiled with `fullgraph=True` could not be."""


class Compiled:
    """Does what `uncompiled` does. See `numbagrad.compile`."""

    # Its own state is in slots, which guards pass over. Its `__dict__` is the user's, as a function's is.
    __slots__ = (
        *("__dict__", "__weakref__", "_built", "_changed", "_credit", "_lock", "_places", "_refused", "_unsettled"),
        *("fullgraph", "recordings", "refusals", "replays", "uncompiled"),
    )

    def __init__(self, function: Callable[..., object], fullgraph: bool) -> None:
        if type(function) in purity.PYTHON_CALLABLES:
            functools.update_wrapper(self, function, updated=())
        self.uncompiled, self.fullgraph = function, fullgraph
        self.replays: dict[object, list[Replay]] = {}
        self.refusals: dict[Refusal, None] = {}
        self.recordings = 0  # how many calls have been recorded
        self._refused: collections.Counter[object] = collections.Counter()
        self._unsettled: collections.Counter[object] = collections.Counter()  # refusals that a replay makes up for
        self._places: set[object] = set()  # the identities of the places that a call has put new tensors in
        self._changed: Source | None = None  # what last kept a replay from fitting
        self._built, self._credit, self._lock = Built(), MAX_CREDIT, threading.Lock()

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[object, ...]:
        """As a decorator it has taken its function's name, and so it goes by that."""
        module, name = vars(self).get("__module__"), vars(self).get("__qualname__", "<")
        if module in sys.modules and "<" not in name and _resolve(f"{module}:{name}") is self:
            return name
        return Compiled, (self.uncompiled, self.fullgraph)

    def guard_with(self, facts: Facts, source: Source) -> object:
        """Have an enclosing compiled function guard and follow the uncompiled function, which is what it will run."""
        facts.attribute(source, self, "uncompiled", self.uncompiled)
        return self.uncompiled

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        watching = observer.current()
        if (watching and not observer.accepts_programs()) or observer.uncompiled.get():
            return self.uncompiled(*args, **kwargs)
        key, tensors, containers = None if kwargs else _plain_key(*args), args, ()
        if key is None:
            try:
                key, tensors, containers = _described(args, kwargs)
                hash(key)
            except Exception as error:
                return self._fall_back(f"has arguments that cannot be described: {error!r}", args, kwargs)
        for replay in self.replays.get(key, ()):
            objects = check(replay.address)
            if type(objects) is int:
                self._changed = replay.guard.sources[objects]
                continue
            given = replay.with_carried(objects, (args, kwargs)) if replay.carries else tensors
            result = (
                MISS if given is None else replay.run(objects, given, containers, watching or observer.run_unobserved)
            )
            if result is OVERLAP:
                return self._fall_back("writes a tensor that shares memory with another input", args, kwargs)
            if result is UNCOMPILED:
                return (
                    self._try_out(replay, key, args, kwargs) if replay.is_on_trial else self.uncompiled(*args, **kwargs)
                )
            if result is not MISS:
                self._credit += CREDIT_PER_REPLAY
                if self._unsettled:
                    self._unsettled.pop(key, None)
                return result
        return self._record(key, args, kwargs)

    def _try_out(self, replay: Replay, key: object, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        """A scheduler's step is not followed, and can run the user's code. That must not change what the call reads."""
        result = self.uncompiled(*args, **kwargs)
        replay.is_on_trial = False
        if type(failure := check(replay.address)) is int and not replay.guard.is_about_gradients(failure):
            self.replays[key] = [other for other in self.replays.get(key, ()) if other is not replay]
            self._refused[key] = MAX_REFUSALS
            path, line = replay.guard.sources[failure]
            self._report(Refusal(f"changes `{path}`", line, True), key)
        return result

    def _record(self, key: object, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        if not opcodes.UNDERSTOOD:
            return self._fall_back(f"needs guards for the bytecode of Python {sys.version.split()[0]}", args, kwargs)
        if max(self._refused[key], self._unsettled[key]) >= MAX_REFUSALS:
            return self.uncompiled(*args, **kwargs)
        if self._credit < 1:
            cause = "needs a new recording at almost every call: a shape or a Python value that it reads keeps changing"
            path, line = self._changed or ("", None)
            return self._fall_back(cause + f", `{path}`" * bool(path) + f" (at {line})" * bool(line), args, kwargs)
        if not self._lock.acquire(blocking=False):  # another thread is recording, and may be waiting for this one
            return self.uncompiled(*args, **kwargs)
        try:
            self._credit, self.recordings = min(self._credit, MAX_CREDIT) - 1, self.recordings + 1
            capture = Capture(self.uncompiled, args, kwargs, self._places, self._built)
            result, refusal = capture.result, capture.refusal
            self._learn(capture, key)
            capture.close()
        finally:
            self._lock.release()
        if refusal:
            counts = self._refused if refusal.lasting else self._unsettled
            _keep(counts, key, counts[key] + 1, MAX_KINDS * MAX_VARIANTS)
            if refusal.lasting or counts[key] >= MAX_REFUSALS:
                self._report(refusal, key)
        return result

    def _learn(self, capture: Capture, key: object) -> None:
        self._places = {*capture.more_places, *(self._places if len(self._places) < MAX_PLACES else ())}
        if capture.recording and not capture.refusal:
            self._refused.pop(key, None)
            self._unsettled.pop(key, None)
            guard = capture.facts.sealed(functools.partial(_bury, weakref.ref(self)))
            replays = [Replay(capture.recording, guard, self._built), *self.replays.get(key, ())]
            _keep(self.replays, key, replays[:MAX_VARIANTS], MAX_KINDS)

    def _fall_back(self, cause: str, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        self._report(Refusal(cause, None, True), None)
        return self.uncompiled(*args, **kwargs)

    def _report(self, refusal: Refusal, key: object) -> None:
        refusal = refusal._replace(line=refusal.line or definition_of(self.uncompiled))
        name, first = vars(self).get("__qualname__") or purity.name_of(type(self.uncompiled)), not self.refusals
        if len(self.refusals) < MAX_KINDS:
            self.refusals[refusal] = None
        if self.fullgraph:
            self._refused.pop(key, None)
            self._unsettled.pop(key, None)
            raise Unsupported(f"{name} cannot be compiled: {refusal}")
        if first:
            warnings.warn(f"{name} runs uncompiled: {refusal}", CompileWarning, stacklevel=4)

    @property
    def programs(self) -> list[Plan]:
        """The forward and backward programs of the latest recording for each kind of arguments, newest first."""
        latest = [replays[0] for replays in reversed(list(self.replays.values())) if replays]
        return [program for replay in latest for program in (replay.program, *replay.backward_programs)]

    def explain(self) -> None:
        """Print each program's kernels, memory and guards, and why anything ran uncompiled."""
        print(explain([replays[0] for replays in list(self.replays.values()) if replays], list(self.refusals)))


def _described(args: tuple[object, ...], kwargs: dict[str, object]) -> tuple[object, tuple[Tensor, ...], Any]:
    """The key, and the tensors and the containers among the arguments."""
    signature = Signature()
    key = is_grad_enabled(), signature.describe_call(args, kwargs)
    return key, tuple(signature.tensors), signature.containers


def _resolve(name: str) -> object:
    try:
        return pkgutil.resolve_name(name)
    except (AttributeError, ValueError):
        return None


def _bury(reference: weakref.ref[Compiled], source: Source) -> None:
    """Something that a guard watched has died, and so its recording can never fit again."""
    if (compiled := reference()) is not None:
        compiled._changed = source
        living = {key: [r for r in replays if r.guard.is_alive] for key, replays in list(compiled.replays.items())}
        compiled.replays = {key: replays for key, replays in living.items() if replays}


def _keep(table: dict[object, T], key: object, value: T, limit: int) -> None:
    """Add the newest entry, and drop the oldest if there are too many."""
    table.pop(key, None)
    table[key] = value
    if len(table) > limit:
        del table[next(iter(table))]
