"""`numbagrad.profile`: where the time goes, op by op and kernel by kernel."""

import collections
import contextlib
import ctypes
import functools
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from numbagrad.core import observer
from numbagrad.core.backward import in_backward
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.steps import Call, Launch, Ref, Step
from numbagrad.runtime.jit.kernel import Kernel
from numbagrad.tools import text

_STAMP = Kernel("clock.stamp")
_CLOCK = getattr(time, "CLOCK_MONOTONIC", None)  # without one, ops are timed and their kernels are not


class Span(NamedTuple):
    """One run of a kernel. Times are in seconds, from the start of the profile."""

    name: str
    start: float
    duration: float


class Event(NamedTuple):
    """One call of an op or of a compiled program, or a region. `inner` is the time of the events inside it."""

    name: str
    phase: str  # forward or backward
    operands: str
    start: float
    duration: float
    kernels: list[Span]
    inner: float = 0.0


def now() -> int:
    """Nanoseconds, on the clock that kernels are timed by."""
    return time.perf_counter_ns() if _CLOCK is None else time.clock_gettime_ns(_CLOCK)


def launches_of(step: Step) -> list[Launch]:
    """What a step is lowered to, with no memory for its temporaries."""
    return step.lower(lambda layout: Ref(0, 0, layout))


def _stamp(timespec: int) -> list[Launch]:
    return launches_of(Call(_STAMP, (_clock_gettime(), _CLOCK, timespec), (), 1, 0.0))


@functools.cache
def _clock_gettime() -> int | None:
    return ctypes.cast(ctypes.CDLL(None).clock_gettime, ctypes.c_void_p).value


class _Stamped:
    """A copy of a plan that reads the clock before and after each step, without leaving native code."""

    def __init__(self, plan: Plan, stamping: bool) -> None:
        self.plan = plan
        self.operands = ", ".join(str(ref.layout) for ref in plan.operands if isinstance(ref, Ref))
        self.names = [step.name for step in plan.steps] if stamping else []
        self.stamps = np.zeros((len(self.names) + 1, 2), np.int64)
        if self.names:
            launches, done = _stamp(self.stamps[0].ctypes.data), 0
            for i, step in enumerate(plan.steps, 1):
                count = len(launches_of(step))
                launches += plan.launches[done : done + count] + _stamp(self.stamps[i].ctypes.data)
                done += count
            self.plan = plan.with_launches(launches)

    def kernels(self, origin: int) -> list[Span]:
        times = [(seconds * 10**9 + nanoseconds - origin) / 1e9 for seconds, nanoseconds in self.stamps.tolist()]
        return [Span(name, times[i], times[i + 1] - times[i]) for i, name in enumerate(self.names)]


class profile(observer.Observer):  # noqa: N801
    """Times every op that this thread runs inside the `with` block, and its kernels. It prints as a table.

    An `autograd.Function` and a `profiler.record_function` are regions, which have rows as ops do.
    `events` has an `Event` for each call as it ends, and `elapsed` is the seconds that the block took.

    >>> x = numbagrad.ones(3)
    >>> with numbagrad.profile() as profile:
    ...     y = (x * x).sum()
    >>> [event.name for event in profile.events]
    ['mul', 'sum']
    """

    accepts_programs = True

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.elapsed = self._covered = 0.0  # the second is the time in events, with none counted twice
        self._stamped: dict[Plan, _Stamped] = {}

    def __enter__(self) -> Self:
        if _CLOCK is not None:
            int(_stamp(0)[0].code)  # load the clock's kernel before the time starts
        self._origin = now()
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self.elapsed += (now() - self._origin) / 1e9
        self._stamped.clear()

    def __call__(self, plan: Plan, operands: tuple[object, ...]) -> Any:
        if plan not in self._stamped:
            # An enclosing observer has to see the plan itself.
            self._stamped[plan] = _Stamped(plan, _CLOCK is not None and self.outer is None)
        stamped, count, run = self._stamped[plan], len(self.events), self.outer or observer.run_unobserved
        start = now()
        result = run(stamped.plan, operands)
        stop = now()
        if len(self.events) == count:  # otherwise it was done by other ops, which have events of their own
            self.note(self._event(plan.name, stamped.operands, start, stop, stamped.kernels(self._origin)), plan)
        return result

    @contextlib.contextmanager
    def region(self, name: str) -> Iterator[None]:
        """Time a block as one event."""
        covered, start = self._covered, now()
        try:
            with super().region(name):
                yield
        finally:
            self.note(self._event(name, "", start, now(), [])._replace(inner=self._covered - covered), None)

    def _event(self, name: str, operands: str, start: int, stop: int, kernels: list[Span]) -> Event:
        phase = "backward" if in_backward() else "forward"
        return Event(name, phase, operands, (start - self._origin) / 1e9, (stop - start) / 1e9, kernels)

    def note(self, event: Event, plan: Plan | None) -> None:
        """Add an event. A region has no plan."""
        self.events.append(event)
        self._covered += event.duration - event.inner

    def table(self, by: str = "op", limit: int | None = 20) -> str:
        """The costliest rows, with a row for each "op", for each op's "shape" of operands, or for each "kernel".

        A row's own time leaves out the rows inside it. With the last rows, these add up to the time of the block.
        """
        columns = {"op": ["op", "phase"], "shape": ["op", "operands", "phase"], "kernel": ["op", "kernel", "phase"]}
        if by not in columns:
            raise ValueError(f"by must be one of {', '.join(columns)}, but is {by!r}")
        groups: dict[tuple[str, ...], list[tuple[float, float]]] = collections.defaultdict(list)
        for event in self.events:
            for kernel in event.kernels if by == "kernel" else ():
                groups[event.name, kernel.name, event.phase].append((kernel.duration, 0))
            if by != "kernel":
                key = event.name, *[event.operands] * (by == "shape"), event.phase
                groups[key].append((event.duration, event.inner))
        own = {key: sum(spent - inner for spent, inner in times) for key, times in groups.items()}
        order, counted = sorted(own, key=lambda key: -own[key]), "kernels" if by == "kernel" else "ops"
        whole = max(self.elapsed, sum(own.values()))

        def share(seconds: float) -> list[str]:
            return [text.duration(seconds), f"{seconds / (whole or 1):.1%}"]

        rows, blank = [], [""] * (len(columns[by]) + 2)
        for key in order[:limit]:
            calls, spent = len(groups[key]), sum(spent for spent, _ in groups[key])
            rows.append([*key, str(calls), text.duration(spent), text.duration(spent / calls), *share(own[key])])
        if rest := order[len(rows) :]:
            rows.append([f"({len(rest)} more)", *blank, *share(sum(map(own.__getitem__, rest)))])
        rows.append([f"(outside {counted})", *blank, *share(whole - sum(own.values()))])
        body = text.table([*columns[by], "calls", "total", "each", "own", "share"], rows, len(columns[by]))
        return (
            f"{body}\n{text.duration(sum(own.values()))} in {counted}, of {text.duration(self.elapsed)} while profiling"
        )

    def __repr__(self) -> str:
        return self.table()

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a timeline for Perfetto or chrome://tracing, with each op's kernels under it."""

        def entry(span: Span | Event, category: str, **details: str) -> dict[str, object]:
            when = {"ts": span.start * 1e6, "dur": span.duration * 1e6, "pid": os.getpid(), "tid": 0}
            return {"name": span.name, "cat": category, "ph": "X", **when, "args": details}

        entries = []
        for event in self.events:
            entries.append(entry(event, event.phase, operands=event.operands))
            entries += [entry(kernel, "kernel") for kernel in event.kernels]
        Path(path).write_text(json.dumps({"traceEvents": entries, "displayTimeUnit": "ns"}))
