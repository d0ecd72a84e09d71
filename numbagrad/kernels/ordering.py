"""Ordering rows of integer keys, and searching sorted rows. Equal keys keep the order of their positions."""

from numbagrad.runtime.jit import Pointer, advance, inline, like, njit, unsigned_range

SKIP = 64  # keys that are ruled out together


@inline
def count_below(keys: Pointer, start: int, stop: int, bound: int) -> int:
    count = like(keys, 0)
    for i in unsigned_range(start, stop):
        count = like(keys, count + (keys[i] < bound))
    return count


@njit
def by_counting(keys: Pointer, order: Pointer, n: int, start: int, stop: int) -> None:
    """For short rows: a key's rank is the number of keys below it. That is quadratic, but vectorised and branch-free."""
    for row in range(start, stop):
        source, target = advance(keys, row * n), advance(order, row * n)
        for i in range(n):
            target[i] = -1
        for i in range(n):
            rank = count_below(source, 0, n, source[i])
            while target[rank] >= 0:  # taken by an equal key
                rank += 1
            target[rank] = i


@njit
def smallest(keys: Pointer, order: Pointer, best: Pointer, n: int, k: int, start: int, stop: int) -> None:
    """The positions of each row's k smallest keys, in order. Most keys fail to beat the worst of those found so far."""
    for row in range(start, stop):
        source, target = advance(keys, row * n), advance(order, row * k)
        for first in range(0, n, SKIP):
            last = min(first + SKIP, n)
            if first >= k and not count_below(source, first, last, best[k - 1]):
                continue
            for i in range(first, last):
                key, place = source[i], min(i, k - 1)
                if i < k or key < best[place]:
                    while place and key < best[place - 1]:
                        best[place], target[place] = best[place - 1], target[place - 1]
                        place -= 1
                    best[place], target[place] = key, i


@njit
def search(
    boundaries: Pointer, values: Pointer, out: Pointer, n: int, per_row: int, right: int, start: int, stop: int
) -> None:
    """Bisection, for `per_row` values in each row of boundaries. NaN goes after everything."""
    item = start
    while item < stop:
        row = item // per_row
        line, end = advance(boundaries, row * n), min(stop, (row + 1) * per_row)
        for i in range(item, end):
            value, low, count = values[i], 0, n
            while count:
                half = count >> 1
                middle = line[low + half]
                beyond = -1 + ((middle > value) | ((middle == value) & (right == 0)))  # all ones or none: no branch
                low += (half + 1) & beyond
                count = (count + beyond) >> 1
            out[i] = low
        item = end


@njit
def tally(bins: Pointer, weights: Pointer, totals: Pointer, count: int, size: int, start: int, stop: int) -> None:
    """Add each element's weight, or 1, to its bin. Those whose bins are out of range are left out."""
    for i in range(size):
        totals[i] = 0
    for i in range(count):
        if 0 <= bins[i] < size:
            totals[bins[i]] += 1 if weights is None else weights[i]
