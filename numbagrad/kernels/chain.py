"""Runs several kernels, one after another, on one block of their data."""

from numbagrad.runtime.jit.dialect import address, call, njit, stack, words


def run_blocks(slots: int, arguments: int, start: int, stop: int, scratch: int) -> int:
    """The arguments are where each block begins; then, for each kernel, its address, items, word count and words."""
    table = words(arguments)
    at = table[start]
    while at < table[stop]:
        call(table[at], (slots, arguments + 8 * (at + 3), 0, table[at + 1], scratch))
        at += 3 + table[at + 2]
    return 0


def run_routine(slots: int, arguments: int, start: int, stop: int, scratch: int) -> int:
    """Run a body's kernels on slots of its own. See `compiler.routines` for the arguments."""
    given = words(arguments)
    body, parameters, count = words(given[0]), words(given[1]), given[2]
    buffers, own = body[0], words(stack(1 + given[2] + body[0]))
    for i in range(count):
        place = 3 + 2 * parameters[2 * i]
        own[1 + i] = words(slots)[given[place]] + given[place + 1] + parameters[2 * i + 1]
    for i in range(buffers):
        own[1 + count + i] = scratch + body[1 + i]
    return _run_blocks(address(own), given[0] + 8 * (2 + buffers), 0, 1, scratch + body[1 + buffers])


_run_blocks = njit(run_blocks)
