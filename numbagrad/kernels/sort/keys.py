"""Ordering rows of integer keys, and searching sorted rows. Equal keys keep the order of their positions."""

from typing import Any

import numpy as np

from numbagrad.codegen.simd import (
    any_lane,
    first_lanes,
    lane_numbers,
    lanes,
    load,
    minimum,
    splat,
    store,
    sum_lanes,
    where,
)
from numbagrad.runtime.jit.dialect import Pointer, Value, advance, inline, njit, unsigned_range


@inline
def count_below(keys: Pointer, n: int, bound: int) -> int:
    width = lanes(keys)
    whole = (n - 1) // width * width
    counts = where(first_lanes(keys, n - whole) & (load(keys, whole, n - whole) < bound), splat(keys, 1), 0)
    for i in range(0, whole, width):
        counts = where(load(keys, i) < bound, counts + 1, counts)
    return sum_lanes(counts)


@njit
def by_counting(keys: Pointer, order: Pointer, ranks: Pointer, n: int, start: int, stop: int) -> None:
    """For short rows: a key's rank is the count of those before it. That is quadratic, but has no branches."""
    width = lanes(keys)
    for row in range(start, stop):
        source, target = advance(keys, row * n), advance(order, row * n)
        for first in range(0, n, width):
            own, even, odd = load(source, first, n - first), splat(keys, 0), splat(keys, 0)
            for i in range(0, first, 2):
                even, odd = where(own >= source[i], even + 1, even), where(own >= source[i + 1], odd + 1, odd)
            last = min(first + width + (n & 1), n)
            for i in range(first, last):
                before = (own > source[i]) | ((own == source[i]) & (lane_numbers(keys) > i - first))
                even, odd = odd, where(before, even + 1, even)
            for i in range(last, n, 2):
                even, odd = where(own > source[i], even + 1, even), where(own > source[i + 1], odd + 1, odd)
            store(ranks, first, even + odd)
        for i in range(n):
            target[ranks[i]] = i


@inline
def bound_of_smallest(keys: Pointer, n: int, k: int, least: Pointer, groups: int) -> int:
    """A key that at least k do not exceed, and few more: the kth of the minima of some interleaved groups."""
    width = lanes(keys)
    for group in range(0, groups, width):
        lowest = load(keys, group)
        for i in range(group + groups, n - width + 1, groups):
            lowest = minimum(lowest, load(keys, i))
        store(least, group, lowest)
    bound = least[0]
    for group in range(1, groups):
        bound = min(bound, least[group])
    for group in range(groups):
        bound = max(bound, least[group] if count_below(least, groups, least[group]) < k else bound)
    return bound


@njit
def smallest(keys: Pointer, order: Pointer, best: Pointer, n: int, k: int, groups: int, start: int, stop: int) -> None:
    """The positions of each row's k smallest keys, in order. `groups` is whole vectors, and from k to n."""
    width = lanes(keys)
    for row in range(start, stop):
        source, target = advance(keys, row * n), advance(order, row * k)
        bound, found = bound_of_smallest(source, n, k, best, groups), 0
        for first in range(0, n, width):
            if first + width <= n and not any_lane(load(source, first) <= bound):
                continue
            for i in range(first, min(first + width, n)):
                key = source[i]
                if key <= bound and (found < k or key < best[k - 1]):
                    place, found = min(found, k - 1), found + 1
                    while place and key < best[place - 1]:
                        best[place], target[place] = best[place - 1], target[place - 1]
                        place -= 1
                    best[place], target[place] = key, i


@njit
def locate(keys: Pointer, parted: Pointer, n: int, rank: int, out: Pointer, start: int, stop: int) -> None:
    """The position of each row's key of a rank, given a copy that has been partitioned there."""
    width = lanes(keys)
    for row in range(start, stop):
        source, key = advance(keys, row * n), parted[row * n + rank]
        earlier_ties, i = rank - count_below(source, n, key), 0
        while earlier_ties >= 0:
            while i + width < n and not any_lane(load(source, i) == key):
                i += width
            earlier_ties, i = earlier_ties - (source[i] == key), i + 1
        out[row] = i - 1


@njit
def pack(keys: Pointer, packed: Pointer, shifts: Pointer, n: int, bits: int, start: int, stop: int) -> None:
    """Each key's position goes in the low `bits`, under as much of the key as fits. Close integers fit whole."""
    for row in range(start, stop):
        source, target = advance(keys, row * n), advance(packed, row * n)
        low = high = np.int64(source[0])
        for i in unsigned_range(0, n):
            low, high = min(low, source[i]), max(high, source[i])
        shift = 0
        while np.uint64((high >> shift) - (low >> shift)) >> np.uint64(63 - bits):
            shift += 1
        for i in unsigned_range(0, n):
            target[i] = ((source[i] >> shift) - (low >> shift)) << bits | np.int64(i)
        shifts[row] = shift


@inline
def shell_sort(order: Pointer, n: int, keys: Pointer) -> None:
    gap = n
    while gap > 1:
        gap = max(gap * 5 // 11, 1)
        for i in range(gap, n):
            moving, place = order[i], i
            while place >= gap and (keys[moving], moving) < (keys[order[place - gap]], order[place - gap]):
                order[place], place = order[place - gap], place - gap
            order[place] = moving


@njit
def unpack(keys: Pointer, packed: Pointer, shifts: Pointer, n: int, bits: int, start: int, stop: int) -> None:
    """Leave the positions of sorted rows, and finish each stretch that differed only in bits that did not fit."""
    mask = (1 << bits) - 1
    for row in range(start, stop):
        source, order, first = advance(keys, row * n), advance(packed, row * n), 0
        while shifts[row] and first < n:
            last, ordered = first + 1, True
            while last < n and order[last] ^ order[first] <= mask:
                ordered &= source[order[last - 1] & mask] <= source[order[last] & mask]
                last += 1
            if not ordered:
                for i in range(first, last):
                    order[i] &= mask
                shell_sort(advance(order, first), last - first, source)
            first = last
        for i in unsigned_range(0, n):
            order[i] &= mask


def search(right: bool) -> Any:
    """Bisection, for `per_row` values in each row of n boundaries. NaN goes after everything."""

    @inline
    def passes(value: float, boundary: float) -> int:
        return int(not (boundary > value if right else boundary >= value))

    @njit
    def kernel(
        boundaries: Pointer, values: Pointer, out: Pointer, state: Value, sizes: Value, start: int, stop: int
    ) -> None:
        """A batch of values descends one level at a time, with no branch, so that their loads overlap."""
        (lows, counts), (n, per_row, batch), item = state, sizes, start
        while item < stop:
            row = item // per_row
            size = min(stop - item, (row + 1) * per_row - item, batch)
            line, wanted, shortest = advance(boundaries, row * n), advance(values, item), n
            for j in range(size):
                lows[j], counts[j] = 0, n
            while shortest:
                for j in unsigned_range(0, size):
                    low, count = lows[j], counts[j]
                    beyond = passes(wanted[j], line[low + (count >> 1)])
                    lows[j], counts[j] = low + ((count >> 1) + 1) * beyond, (count - beyond) >> 1
                shortest = (shortest - 1) >> 1
            for j in range(size):  # at most one boundary is left
                out[item + j] = lows[j] + (counts[j] & passes(wanted[j], line[min(lows[j], n - 1)]))
            item += size

    return kernel
