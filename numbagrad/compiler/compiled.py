"""A compiled function: its replays by kind of arguments, and when to record, to replay and to give up."""

from __future__ import annotations

import collections
import functools
import threading
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.compiler import purity, trees
from numbagrad.compiler.capture import Capture, definition_of
from numbagrad.compiler.explain import explain
from numbagrad.compiler.guard import first_failure
from numbagrad.compiler.recompute import Call
from numbagrad.compiler.recording import Refusal, Used
from numbagrad.compiler.replay import MISS, OVERLAP, Built, Replay
from numbagrad.core import observer
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.plan import Plan
from numbagrad.core.tensor import Tensor

MAX_KINDS = 32  # of arguments: shapes, dtypes and Python values
MAX_VARIANTS = 6  # for one kind, such as training and evaluation
MAX_REFUSALS = 3  # in a row for one kind, which leaves room for state that is set up lazily
# Each recording spends one credit and each replay earns a little, so recording never becomes the main cost.
MAX_CREDIT, CREDIT_PER_REPLAY = 48.0, 0.02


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


def _signature(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[object, list[Tensor]]:
    """A key for the arguments, and the distinct tensors among them."""
    leaves: list[Any] = []
    structure = trees.flatten((args, kwargs), leaves)
    tensors = {id(leaf): leaf for leaf in leaves if isinstance(leaf, Tensor)}
    numbers = {address: number for number, address in enumerate(tensors)}
    repeats = [numbers.get(id(leaf)) for leaf in leaves]
    return (is_grad_enabled(), structure, tuple(map(_describe, leaves)), *repeats), list(tensors.values())


class Compiled:
    """Does what `uncompiled` does. See `numbagrad.compile`."""

    def __init__(self, function: Callable[..., Any], fullgraph: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self.uncompiled, self.fullgraph = function, fullgraph
        self.replays: dict[object, list[Replay]] = {}
        self.refusals: dict[Refusal, None] = {}
        self.recordings = 0  # how many calls have been recorded
        self._refused: collections.Counter[object] = collections.Counter()
        self._patterns: set[Used] = set()
        self._built, self._credit, self._lock = Built(), MAX_CREDIT, threading.RLock()
        self._higher_order = False

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.uncompiled, self.fullgraph)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        watching = observer.current()
        if watching and not _accepts_programs(watching):
            return self.uncompiled(*args, **kwargs)
        tensors: Sequence[Tensor] = args
        layouts = [
            x._layout
            for x in args
            if type(x) is Tensor and not x._requires_grad and (x._base is None or x._base._node is None)
        ]
        if len(layouts) == len(args) and not kwargs and len(set(args)) == len(args):
            key: object = (is_grad_enabled(), *layouts)
        else:
            key, tensors = _signature(args, kwargs)
        for replay in self.replays.get(key, ()):
            if not first_failure(replay.table):
                call = Call(self, replay, args, kwargs, tensors) if replay.recording.backward else None
                result = replay(call, tensors, watching) if watching else replay(call, tensors)
                if result is OVERLAP:
                    return self._fall_back("writes a tensor that shares memory with another input", args, kwargs)
                if result is not MISS:
                    self._credit += CREDIT_PER_REPLAY
                    return result
        return self._record(key, args, kwargs, list(tensors))

    def _record(self, key: object, args: Any, kwargs: Any, tensors: list[Tensor]) -> Any:
        if self._refused[key] >= MAX_REFUSALS:
            return self.uncompiled(*args, **kwargs)
        if self._higher_order and is_grad_enabled():
            return self._fall_back("is differentiated with create_graph=True from outside", args, kwargs)
        if self._credit < 1:
            cause = "needs a new recording at almost every call: a shape or a Python value that it reads keeps changing"
            return self._fall_back(cause + self._changing(key), args, kwargs)
        with self._lock:
            self._credit, self.recordings = min(self._credit, MAX_CREDIT) - 1, self.recordings + 1
            capture = Capture(self.uncompiled, args, kwargs, tensors, self._patterns)
            if capture.recording:
                self._refused.pop(key, None)
                self._keep(key, Replay(capture.recording, self._built))
            elif capture.refusal:
                self._refused[key] += 1
                if capture.refusal.lasting or self._refused[key] >= MAX_REFUSALS:
                    self._report(capture.refusal, key)
        return capture.result

    def _changing(self, key: object) -> str:
        broken = (source for replay in self.replays.get(key, ())[:1] for source in replay.recording.guard.broken())
        return next((f", `{source.path}`" + (f" (at {source.line})" if source.line else "") for source in broken), "")

    def _keep(self, key: object, replay: Replay) -> None:
        self.replays[key] = [replay, *self.replays.pop(key, ())][:MAX_VARIANTS]
        if len(self.replays) > MAX_KINDS:
            del self.replays[next(iter(self.replays))]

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
            raise Unsupported(f"{name} cannot be compiled: {refusal}")
        if first:
            warnings.warn(f"{name} runs uncompiled: {refusal}", CompileWarning, stacklevel=4)

    def learn(self, used: Used, create_graph: bool) -> None:
        """A backward pass had to run the function again. Record it so that the next one need not."""
        self._patterns.add(used)
        self._higher_order |= create_graph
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


def _accepts_programs(watching: observer.Observer | None) -> bool:
    return watching is None or (watching.accepts_programs and _accepts_programs(watching.outer))
