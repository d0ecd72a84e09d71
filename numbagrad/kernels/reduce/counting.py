"""Counting into bins, runs of equal elements, and sets of integer keys."""

import numpy as np

from numbagrad.runtime.jit.dialect import Pointer, Value, advance, inline, njit, word


@njit
def tally(bins: Pointer, weights: Pointer, totals: Pointer, sizes: Value, start: int, stop: int) -> None:
    """Add each element's weight, or 1, to its bin if that is in range. An item is a share, with totals of its own."""
    count, share, size, stride = sizes
    for item in range(start, stop):
        own = advance(totals, item * stride)
        for i in range(size):
            own[i] = 0
        for i in range(item * share, min((item + 1) * share, count)):
            if np.uint64(bins[i]) < np.uint64(size):
                own[bins[i]] += 1 if weights is None else weights[i]


@njit
def runs(
    starts: Pointer, n: int, items: Pointer, order: Pointer, results: Value, wanted: Value, start: int, stop: int
) -> None:
    """Each run's first item, each item's run, and each run's length. `order` says where the items came from."""
    (firsts, inverse, counts), (with_inverse, with_counts) = results, wanted
    run = first = -1
    for i in range(n):
        run, first = run + starts[i], max(first, i * starts[i])
        firsts[run] = items[first]
        if with_inverse:
            inverse[i if order is None else order[i]] = run
        if with_counts:
            counts[run] = i + 1 - first


@njit
def longest_run(starts: Pointer, order: Pointer, n: int, out: Pointer, start: int, stop: int) -> None:
    """For each row, the element of `order` at the end of the first of its longest runs."""
    for row in range(start, stop):
        first = longest = end = -1
        for i in range(row * n, (row + 1) * n):
            first = max(first, i * starts[i])
            longest, end = (i - first, i) if i - first > longest else (longest, end)
        out[row] = order[end]


@inline
def slot_of(table: Pointer, bits: int, key: int, empty: int) -> int:
    """Where a key is, or would go. Multiplying by 2**64 over the golden ratio scatters regular keys."""
    slot: int = word(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits))
    while min(np.uint64(table[slot] ^ key), np.uint64(table[slot] ^ empty)):  # one branch is easier to predict than two
        slot = (slot + 1) & ((1 << bits) - 1)
    return slot


@njit
def make_set(keys: Pointer, n: int, table: Pointer, bits: int, start: int, stop: int) -> None:
    """Fill a hash table with the keys. It must have more slots than there are keys.

    The first key is not stored as a member: its value marks the empty slots.
    """
    empty = keys[0]
    for slot in range(1 << bits):
        table[slot] = empty
    for i in range(1, n):
        table[slot_of(table, bits, keys[i], empty)] = keys[i]


@njit
def look_up(wanted: Pointer, keys: Pointer, table: Pointer, bits: int, found: Pointer, start: int, stop: int) -> None:
    """Whether each of `wanted` is among the keys, given the table that `make_set` filled from them."""
    empty = keys[0]
    for i in range(start, stop):
        found[i] = table[slot_of(table, bits, wanted[i], empty)] == wanted[i]
