"""Sums and maxima over bags of a table's rows, which are never gathered.

Bags are (indices, their number, offsets, their number, rows in the table, the padding row or -1). A bad index fails
with twice its value, and a bad offset with twice its bag's number and one more.
"""

from collections.abc import Callable

from numbagrad.codegen.simd import fma, lanes, load, prefetch, splat, store, where, widening_pointer_to
from numbagrad.runtime.jit.dialect import Pointer, Value, address, advance, failure, inline, like, njit

AHEAD, AHEAD_ELEMENTS = 8, 128  # the rows that indices lead to are asked for early, or the start of long ones


@inline
def span_of(bags: Value, bag: int) -> Value:
    _, length, offsets, count, _, _ = bags
    return int(offsets[bag]), int(offsets[bag + 1]) if bag + 1 < count else length


@inline
def check(bags: Value, bag: int) -> Value:
    """A bag's status, and how many of its indices are not padding."""
    (index, length, _, _, rows, padding), (first, last), count = bags, span_of(bags, bag), 0
    if not 0 <= first <= last <= length or (bag == 0 and first):
        return failure(2 * bag + 1), 0
    for i in range(first, last):
        if not 0 <= index[i] < rows:
            return failure(2 * index[i]), 0
        count += index[i] != padding
    return 0, count


@inline
def row_of(table: Pointer, stride: int, width: int, bags: Value, i: int) -> Pointer:
    later = advance(table, bags[0][min(i + AHEAD, bags[1] - 1)] * stride)
    for j in range(0, min(width, AHEAD_ELEMENTS), 16):
        prefetch(later, j)
    return advance(table, bags[0][i] * stride)


@inline
def add_row(source: Pointer, factor: Value, target: Pointer, width: int) -> None:
    for j in range(0, width, lanes(target)):
        store(target, j, fma(load(source, j, width - j), factor, load(target, j, width - j)), width - j)


def sums(dtype: str) -> Callable[..., int]:
    """Make the kernel for a table of this dtype. `factors` is (pointer, whether there are any). An item is a bag."""
    as_table = widening_pointer_to(dtype)

    @njit
    def kernel(
        table: Value, bags: Value, factors: Value, mean: int, out: Pointer, width: int, start: int, stop: int
    ) -> int:
        rows, size = as_table(address(table[0])), lanes(out)
        for bag in range(start, stop):
            (status, count), (first, last), target = check(bags, bag), span_of(bags, bag), advance(out, bag * width)
            if status:
                return status
            for j in range(0, width, 2 * size):  # the sums stay in registers, while the rows come from the cache
                low = high = splat(out, 0)
                for i in range(first, last):
                    if bags[0][i] != bags[5]:
                        row = advance(row_of(rows, table[1], 0 if j else width, bags, i), j)
                        factor = factors[0][i] if factors[1] else like(out, 1)
                        low = fma(load(row, 0, width - j), factor, low)
                        high = fma(load(row, size, width - j - size), factor, high)
                divisor = max(count, 1) if mean else 1
                store(target, j, low / divisor, width - j)
                store(target, j + size, high / divisor, width - j - size)
        return 0

    return kernel


@njit
def spread(
    grad: Pointer, bags: Value, factors: Value, mean: int, table: Pointer, sizes: Value, start: int, stop: int
) -> int:
    """The transpose of `sums`, added to the table. An item is a share of its rows, so each has one order of sums."""
    bag_count, width, shares = sizes
    low, high = bags[4] * start // shares, bags[4] * stop // shares
    for bag in range(bag_count):
        (status, count), (first, last) = check(bags, bag), span_of(bags, bag)
        if status:
            return status
        share = like(grad, 1 / max(count, 1) if mean else 1)
        for i in range(first, last):
            if low <= bags[0][i] < high and bags[0][i] != bags[5]:
                factor = factors[0][i] if factors[1] else share
                add_row(advance(grad, bag * width), factor, row_of(table, width, width, bags, i), width)
    return 0


def largest(dtype: str) -> Callable[..., int]:
    """Make the kernel that finds the first row with each column's maximum, or -1 in an empty bag. An item is a bag."""
    as_table = widening_pointer_to(dtype)

    @njit
    def kernel(table: Value, bags: Value, out: Pointer, width: int, start: int, stop: int) -> int:
        rows = as_table(address(table[0]))
        for bag in range(start, stop):
            (status, _), (first, last) = check(bags, bag), span_of(bags, bag)
            if status:
                return status
            for j in range(0, width, lanes(out)):
                best, chosen = splat(rows, 0), splat(out, -1)
                for i in range(first, last):
                    if bags[0][i] != bags[5]:
                        value = load(row_of(rows, table[1], 0 if j else width, bags, i), j, width - j)
                        better = (value > best) | (chosen < 0)
                        best, chosen = where(better, value, best), where(better, splat(out, bags[0][i]), chosen)
                store(out, bag * width + j, chosen, width - j)
        return 0

    return kernel
