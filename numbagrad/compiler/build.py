"""From traces to programs. Recording again, after a parameter is replaced say, often gives the same steps."""

import contextlib
import gc
from collections.abc import Iterator

from numbagrad import symbols
from numbagrad.compiler.capture.recorder import Trace
from numbagrad.compiler.memory import release_idle
from numbagrad.compiler.passes.draft import slots_of
from numbagrad.compiler.program import Program, optimised
from numbagrad.compiler.routines import LONG, in_routines
from numbagrad.core.layout import Layout
from numbagrad.runtime import threads

MAX_SHARED = 32


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pause garbage collection. It sets the threshold, so as to leave `gc.enable` and `gc.disable` to the program."""
    threshold = gc.get_threshold()[0]
    gc.set_threshold(0)
    try:
        yield
    finally:
        if threshold and not gc.get_threshold()[0]:
            gc.set_threshold(threshold)


class Built(dict[object, Program]):
    """The programs of one compiled function, by what was recorded."""

    def program_for(self, name: str, trace: Trace) -> Program:
        """Build one, unless an earlier recording had the same steps."""
        with collector_paused():
            if len(trace.runs) >= LONG:
                return program_of(name, trace).encode()
            slots = tuple(trace.operands), tuple(_buffers(trace).items()), tuple(trace.outputs)
            key = name, trace.steps, slots, threads.get_num_threads()
            program = self.get(key) or self.setdefault(key, program_of(name, trace).encode())
        for oldest in list(self)[:-MAX_SHARED]:
            self.pop(oldest, None)
        release_idle()
        return program


def _buffers(trace: Trace) -> dict[int, Layout]:
    return {slot: origin for slot, origin in enumerate(trace.origins) if isinstance(origin, Layout)}


def program_of(name: str, trace: Trace, lowered: bool = True) -> Program:
    """Run the passes. The program is not encoded."""
    buffers = _buffers(trace)
    outputs = {slot: buffers[slot] for slot in sorted(slots_of(trace.outputs))}
    if len(trace.runs) >= LONG and not symbols.current():
        steps, buffers = in_routines(trace.runs, buffers, set(outputs), len(trace.origins))
    else:
        steps = list(trace.steps)
    draft = optimised(steps, buffers, slots_of(trace.operands), set(outputs))
    program = Program(name, draft, trace.operands, outputs)
    program.finish(list(map(program.own, trace.outputs)), lowered)
    return program
