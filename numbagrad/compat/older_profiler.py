"""`autograd.profiler`, the older way in to `profiler`."""

from typing import Any

from numbagrad import profiler
from numbagrad.compat.unsupported import Absent

EventList, FunctionEvent, record_function = profiler.EventList, profiler.Event, profiler.record_function
emit_nvtx, emit_itt = (
    Absent(f"numbagrad.autograd.profiler.emit_{name}", "vendors' profilers") for name in ("nvtx", "itt")
)


class profile(profiler.profile):  # noqa: N801
    """`profiler.profile`, which does nothing unless `enabled`."""

    def __init__(self, enabled: bool = True, *, use_cpu: bool = True, use_kineto: bool = False, **options: Any) -> None:
        action = profiler.ProfilerAction.RECORD if enabled and use_cpu else profiler.ProfilerAction.NONE
        super().__init__(schedule=lambda _: action, **options)

    function_events = property(profiler.profile.events)
    self_cpu_time_total = property(lambda self: self.events().self_cpu_time_total)

    def table(self, *args: Any, **kwargs: Any) -> str:
        """See `EventList.table`."""
        return self.events().table(*args, **kwargs)

    __str__ = table
