"""Kernels over a mask. An item is a block of it, and the counts of the earlier blocks say where its results go."""

from numbagrad.runtime.jit.dialect import Pointer, failure, inline, njit, unsigned_range


@njit
def count_true(counts: Pointer, mask: Pointer, length: int, block: int, start: int, stop: int) -> None:
    """Count the true elements in each block of a mask."""
    for item in range(start, stop):
        total = 0
        for i in unsigned_range(item * block, min((item + 1) * block, length)):
            total += mask[i] != 0
        counts[item] = total


@inline
def set_before(counts: Pointer, item: int) -> int:
    total = 0
    for earlier in range(item):
        total += counts[earlier]
    return total


@njit
def find_true(
    out: Pointer, room: int, counts: Pointer, mask: Pointer, length: int, block: int, start: int, stop: int
) -> None:
    """The positions that are set. There is no branch on the mask: each position is written, and kept if it is set."""
    found = set_before(counts, start)
    for item in range(start, stop):
        i, end, limit = item * block, min((item + 1) * block, length), min(found + counts[item], room)
        while i < end and found < limit:
            out[found] = i
            found += mask[i] != 0
            i += 1


@njit
def deal(
    out: Pointer,
    values: Pointer,
    room: int,
    counts: Pointer,
    mask: Pointer,
    length: int,
    block: int,
    start: int,
    stop: int,
) -> int:
    """Put the values, in order, where the mask is set."""
    used = set_before(counts, start)
    for item in range(start, stop):
        i, end, limit = item * block, min((item + 1) * block, length), used + counts[item]
        if limit > room:
            return failure(0)
        while i < end and used < limit:
            chosen = -(mask[i] != 0)  # all ones or all zeros: a branch on a mask is rarely predicted
            out[i] = values[used] & chosen | out[i] & ~chosen
            used, i = used - chosen, i + 1
    return 0
