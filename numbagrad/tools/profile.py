"""`numbagrad.profile`: where the time goes, op by op and kernel by kernel."""

import collections
import ctypes
import functools
import json
import os
import time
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
    """One call of an op, or of a compiled program."""

    name: str
    phase: str  # forward or backward
    operands: str
    start: float
    duration: float
    kernels: list[Span]


def now() -> int:
    """Nanoseconds, on the clock that kernels are timed by."""
    return time.perf_counter_ns() if _CLOCK is None else time.clock_gettime_ns(_CLOCK)


def _launches(step: Step) -> list[Launch]:
    return step.lower(lambda layout: Ref(0, 0, layout))


def _stamp(timespec: int) -> list[Launch]:
    return _launches(Call(_STAMP, (_clock_gettime(), _CLOCK, timespec), (), 1, 0.0))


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
                count = len(_launches(step))
                launches += plan.launches[done : done + count] + _stamp(self.stamps[i].ctypes.data)
                done += count
            self.plan = plan.with_launches(launches)

    def kernels(self, origin: int) -> list[Span]:
        times = [(seconds * 10**9 + nanoseconds - origin) / 1e9 for seconds, nanoseconds in self.stamps.tolist()]
        return [Span(name, times[i], times[i + 1] - times[i]) for i, name in enumerate(self.names)]


class profile(observer.Observer):  # noqa: N801
    """Times every op that this thread runs inside the `with` block, and its kernels. It prints as a table.

    `events` has an `Event` for each call, and `elapsed` is the seconds that the block took.

    >>> x = numbagrad.ones(3)
    >>> with numbagrad.profile() as profile:
    ...     y = (x * x).sum()
    >>> [event.name for event in profile.events]
    ['mul', 'sum']
    """

    accepts_programs = True

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.elapsed = 0.0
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
            phase, when = "backward" if in_backward() else "forward", (start - self._origin) / 1e9
            kernels = stamped.kernels(self._origin)
            self.events.append(Event(plan.name, phase, stamped.operands, when, (stop - start) / 1e9, kernels))
        return result

    def table(self, by: str = "op", limit: int | None = 20) -> str:
        """The costliest rows, with a row for each "op", for each op's "shape" of operands, or for each "kernel"."""
        columns = {"op": ["op", "phase"], "shape": ["op", "operands", "phase"], "kernel": ["op", "kernel", "phase"]}
        if by not in columns:
            raise ValueError(f"by must be one of {', '.join(columns)}, but is {by!r}")
        groups: dict[tuple[str, ...], list[float]] = collections.defaultdict(list)
        for event in self.events:
            if by == "kernel":
                for kernel in event.kernels:
                    groups[event.name, kernel.name, event.phase].append(kernel.duration)
            else:
                groups[event.name, *[event.operands] * (by == "shape"), event.phase].append(event.duration)
        total, rows = sum(map(sum, groups.values())), []
        for key, times in sorted(groups.items(), key=lambda group: -sum(group[1]))[:limit]:
            spent, share = sum(times), sum(times) / (total or 1)
            rows.append(
                [*key, str(len(times)), text.duration(spent), text.duration(spent / len(times)), f"{share:.1%}"]
            )
        body = text.table([*columns[by], "calls", "total", "each", "share"], rows, len(columns[by]))
        counted = "kernels" if by == "kernel" else "ops"
        return f"{body}\n{text.duration(total)} in {counted}, of {text.duration(self.elapsed)} while profiling"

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
