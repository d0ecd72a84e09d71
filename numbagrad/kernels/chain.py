"""Runs several kernels, one after another, on one block of their data."""

from numbagrad.runtime.jit.dialect import call, words


def run_blocks(slots: int, arguments: int, start: int, stop: int, scratch: int) -> int:
    """The arguments are where each block begins; then, for each kernel, its address, items, word count and words."""
    table = words(arguments)
    at = table[start]
    while at < table[stop]:
        call(table[at], (slots, arguments + 8 * (at + 3), 0, table[at + 1], scratch))
        at += 3 + table[at + 2]
    return 0
