"""Ordering rows of integer keys, and searching sorted rows. Equal keys keep the order of their positions."""

from typing import Any

from numbagrad.kernels.simd import any_lane, first_lanes, lanes, load, minimum, splat, store, sum_lanes, where
from numbagrad.runtime.jit import Pointer, advance, inline, njit, unsigned_range


@inline
def count_below(keys: Pointer, n: int, bound: int) -> int:
    width = lanes(keys)
    whole = (n - 1) // width * width
    counts = where(first_lanes(keys, n - whole) & (load(keys, whole, n - whole) < bound), splat(keys, 1), 0)
    for i in range(0, whole, width):
        counts = where(load(keys, i) < bound, counts + 1, counts)
    return sum_lanes(counts)


@njit
def by_counting(keys: Pointer, order: Pointer, n: int, start: int, stop: int) -> None:
    """For short rows: a key's rank is the count of keys below it. That is quadratic, but vectorised and branch-free."""
    for row in range(start, stop):
        source, target = advance(keys, row * n), advance(order, row * n)
        for i in range(n):
            target[i] = -1
        for i in range(n):
            rank = count_below(source, n, source[i])
            while target[rank] >= 0:  # taken by an equal key
                rank += 1
            target[rank] = i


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
def search(
    boundaries: Pointer,
    values: Pointer,
    out: Pointer,
    lows: Pointer,
    counts: Pointer,
    sizes: Any,
    start: int,
    stop: int,
) -> None:
    """Bisection, for `per_row` values in each row of n boundaries. NaN goes after everything.

    A batch of values descends one level at a time, with no branch, so that their loads overlap.
    """
    n, per_row, batch, right = sizes
    item = start
    while item < stop:
        row = item // per_row
        size = min(stop - item, (row + 1) * per_row - item, batch)
        line, wanted, longest = advance(boundaries, row * n), advance(values, item), n
        for i in range(size):
            lows[i], counts[i] = 0, n
        while longest:
            for j in unsigned_range(0, size):
                half = counts[j] >> 1
                middle = line[min(lows[j] + half, n - 1)]
                beyond = -1 + ((middle > wanted[j]) | ((middle == wanted[j]) & (right == 0)) | (counts[j] == 0))
                lows[j], counts[j] = lows[j] + ((half + 1) & beyond), (counts[j] + beyond) >> 1
            longest >>= 1
        for i in range(size):
            out[item + i] = lows[i]
        item += size


@njit
def tally(bins: Pointer, weights: Pointer, totals: Pointer, count: int, size: int, start: int, stop: int) -> None:
    """Add each element's weight, or 1, to its bin. Those whose bins are out of range are left out."""
    for i in range(size):
        totals[i] = 0
    for i in range(count):
        if 0 <= bins[i] < size:
            totals[bins[i]] += 1 if weights is None else weights[i]
