"""PyTorch's profiler, on `numbagrad.profile`. Its events are numbagrad's ops, and times are in microseconds."""

import collections
import contextlib
import dataclasses
import enum
import json
import os
import socket
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

from numbagrad.compat import module_paths
from numbagrad.compat.unsupported import Unsupported
from numbagrad.core import observer
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.steps import Ref
from numbagrad.tools import profile as tool
from numbagrad.tools import text

__effects__ = "observed"
__all__ = [
    "Event", "EventList", "ProfilerAction", "ProfilerActivity", "kineto_available", "profile", "record_function",
    "schedule", "supported_activities", "tensorboard_trace_handler",
]  # fmt: skip


class ProfilerActivity(enum.Enum):
    """What to watch. Only the CPU does anything."""

    CPU, XPU, MTIA, CUDA, HPU, PrivateUse1 = range(6)


class ProfilerAction(enum.Enum):
    """What a schedule asks for at one step."""

    NONE, WARMUP, RECORD, RECORD_AND_SAVE = range(4)


def kineto_available() -> bool:
    """Whether `profile` takes a schedule, as it does. Libraries ask, under the name of PyTorch's tracer."""
    return True


def supported_activities() -> set[ProfilerActivity]:
    """The CPU alone."""
    return {ProfilerActivity.CPU}


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0, skip_first_wait: int = 0
) -> Callable[[int], ProfilerAction]:
    """After `skip_first` steps, cycles that wait, warm up and record: `repeat` of them, or with 0 no end of them."""
    if min(wait, warmup, repeat, skip_first) < 0 or active <= 0:
        raise ValueError("a schedule needs an active step, and none of its counts may be negative")

    def action(step: int) -> ProfilerAction:
        cycle, place = divmod(step - skip_first + wait * bool(skip_first_wait), length := wait + warmup + active)
        if step < skip_first or 0 < repeat <= cycle or place < wait:
            return ProfilerAction.NONE
        if place < wait + warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD_AND_SAVE if place == length - 1 else ProfilerAction.RECORD

    return action


@dataclasses.dataclass
class Event:
    """A call of an op or a labelled block, or the total of `count` of them. Its own time leaves out inner ones."""

    key: str
    start: float
    cpu_time_total: float
    self_cpu_time_total: float
    input_shapes: list[list[int]]
    self_cpu_memory_usage: int = 0  # the bytes that it allocated
    count: int = 1

    @property
    def name(self) -> str:
        """The same as `key`."""
        return self.key

    @property
    def cpu_time(self) -> float:
        """The mean time of a call."""
        return self.cpu_time_total / self.count


class EventList(list[Event]):
    """Events, or their totals. It prints as a table."""

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> "EventList":
        """The total for each name, or for each name and shapes of operands."""
        if group_by_stack_n:
            raise Unsupported("group_by_stack_n", "recording stacks")
        groups = collections.defaultdict(list)
        for event in self:
            groups[event.key, str(event.input_shapes) * group_by_input_shape].append(event)
        return EventList(_total(group, group_by_input_shape) for group in groups.values())

    @property
    def self_cpu_time_total(self) -> float:
        """The time that the events cover."""
        return sum(event.self_cpu_time_total for event in self)

    def table(self, sort_by: str | None = None, row_limit: int = 100, **layout: object) -> str:
        """The first rows by an attribute of `Event`, such as "cpu_time_total". Columns take the width they need."""
        name = (sort_by or "").replace("cuda", "cpu").replace("device", "cpu").replace("cpu_mem", "self_cpu_mem")
        events = sorted(self, key=lambda event: -getattr(event, name.replace("self_self", "self"))) if name else self
        rows = [
            [
                event.key,
                str(event.input_shapes or ""),
                *[text.duration(x / 1e6) for x in (event.self_cpu_time_total, event.cpu_time_total, event.cpu_time)],
                str(event.self_cpu_memory_usage),
                str(event.count),
            ]
            for event in events[: row_limit if row_limit > 0 else None]
        ]
        columns = ["Name", "Input Shapes", "Self CPU", "CPU total", "CPU time avg", "Bytes", "# of Calls"]
        return f"{text.table(columns, rows, 2)}\nSelf CPU time total: {text.duration(self.self_cpu_time_total / 1e6)}\n"

    __str__ = table


def _total(events: list[Event], keeps_shapes: bool) -> Event:
    summed = ("cpu_time_total", "self_cpu_time_total", "self_cpu_memory_usage", "count")
    totals: dict[str, Any] = {name: sum(getattr(event, name) for event in events) for name in summed}
    return dataclasses.replace(events[0], input_shapes=events[0].input_shapes * keeps_shapes, **totals)


class _Recorder(tool.profile):
    """Adds shapes and memory to what the library's own profiler notes."""

    def __init__(self, has_shapes: bool) -> None:
        super().__init__()
        self.has_shapes, self.noted = has_shapes, EventList()

    def note(self, event: tool.Event, plan: Plan | None) -> None:
        super().note(event, plan)
        shapes = (
            [list(x.shape) if isinstance(x, Ref) else [] for x in plan.operands] if plan and self.has_shapes else []
        )
        name, allocated = (
            event.name + " (backward)" * (event.phase == "backward"),
            sum(x.span for x in plan.buffers) if plan else 0,
        )
        start, spent, inner = (1e6 * x for x in (event.start, event.duration, event.inner))
        self.noted.append(Event(name, start, spent, spent - inner, shapes, allocated))


class record_function(contextlib.ContextDecorator):  # noqa: N801
    """A block, or a decorated function, that a running `profile` shows under this name."""

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name, self._open = name, list[contextlib.AbstractContextManager[None]]()

    def __enter__(self) -> Self:
        self._open.append(observer.region(self.name))
        self._open[-1].__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._open.pop().__exit__(None, None, None)


class profile:  # noqa: N801
    """Times this thread's ops in its `with` block. With a `schedule`, call `step()` after each step of training.

    `on_trace_ready(profile)` is called at the end of each cycle, whose events then make way for the next's unless
    `acc_events`. The bytes that each op allocates are always noted.

    >>> with numbagrad.profiler.profile() as profile, numbagrad.profiler.record_function("block"):
    ...     x = numbagrad.tensor([1.0]).exp().exp()
    >>> [(event.key, event.count) for event in profile.key_averages()]
    [('exp', 2), ('block', 1)]
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[["profile"], object] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        acc_events: bool = False,
        **others: object,
    ) -> None:
        if asked := [name for name, value in others.items() if value]:
            raise Unsupported(f"profile({asked[0]}=...)", "that option of PyTorch's profiler")
        self.schedule, self.on_trace_ready = schedule or (lambda _: ProfilerAction.RECORD), on_trace_ready
        self.record_shapes, self.acc_events, self.step_num = record_shapes, acc_events, 0
        self._events = EventList()
        self._recorder: _Recorder | None = None

    def start(self) -> None:
        """Begin, as the `with` block does."""
        if self._recorder is None and self.schedule(self.step_num).value >= ProfilerAction.RECORD.value:
            self._recorder = _Recorder(self.record_shapes).__enter__()

    def stop(self) -> None:
        """End the cycle that is being recorded, if one is."""
        if recorder := self._recorder:
            recorder.__exit__()
            self._recorder, self._events = None, EventList(self._events * self.acc_events + recorder.noted)
            if self.on_trace_ready:
                self.on_trace_ready(self)

    def step(self) -> None:
        """Go on to the schedule's next step."""
        if self.schedule(self.step_num) is not ProfilerAction.RECORD:
            self.stop()
        self.step_num += 1
        self.start()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def events(self) -> EventList:
        """Each call in the latest cycle, in the order that they ended."""
        return self._events

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> EventList:
        """See `EventList.key_averages`."""
        return self._events.key_averages(group_by_input_shape, group_by_stack_n)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a timeline for Perfetto or chrome://tracing."""
        spans = [
            {"name": x.key, "ph": "X", "ts": x.start, "dur": x.cpu_time_total, "pid": os.getpid(), "tid": 0}
            for x in self._events
        ]
        Path(path).write_text(json.dumps({"traceEvents": spans}))


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str], worker_name: str | None = None
) -> Callable[[profile], None]:
    """An `on_trace_ready` that writes each cycle's timeline into a folder."""

    def write(profiled: profile) -> None:
        os.makedirs(dir_name, exist_ok=True)
        name = worker_name or f"{socket.gethostname()}_{os.getpid()}"
        profiled.export_chrome_trace(Path(dir_name, f"{name}.{time.time_ns()}.pt.trace.json"))

    return write


module_paths.publish(__name__)
