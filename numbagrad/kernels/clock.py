"""Reading the clock between a plan's kernels, for the profiler."""

from numbagrad.runtime.jit.dialect import call, njit


@njit
def stamp(clock_gettime: int, clock: int, timespec: int, start: int, stop: int) -> int:
    call(clock_gettime, (clock, timespec))
    return 0
