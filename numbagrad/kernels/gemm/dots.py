"""Products with a few rows or columns, as dot products along the depth. They need no packing."""

from numbagrad.codegen.simd import fma, lanes, load, prefetch, splat, sum_lanes
from numbagrad.kernels.gemm.blocking import LINE_BYTES
from numbagrad.runtime.jit.dialect import Pointer, Value, address, advance, ceil_div, inline, itemsize, njit

PREFETCHED_BYTES = 1024


@inline
def add_products(totals: Value, x: Pointer, rows: Value, p: int, count: Value) -> Value:
    v = load(x, p, count)
    return (
        fma(v, load(rows[0], p, count), totals[0]),
        fma(v, load(rows[1], p, count), totals[1]),
        fma(v, load(rows[2], p, count), totals[2]),
        fma(v, load(rows[3], p, count), totals[3]),
    )


@inline
def four_dots(depth: int, x: Pointer, first: Pointer, stride: int, count: int) -> Value:
    """The dot products of `x` with up to four rows. Those past `count` repeat the last."""
    size, line, last = lanes(x), LINE_BYTES // itemsize(first), (count - 1) * stride
    rows = first, advance(first, min(stride, last)), advance(first, min(2 * stride, last)), advance(first, last)
    zero, p = splat(x, 0), 0
    totals = zero, zero, zero, zero
    while p + line <= depth:
        for row in rows:
            prefetch(row, p + PREFETCHED_BYTES // itemsize(first))
        for i in range(line // size):
            totals = add_products(totals, x, rows, p + i * size, None)
        p += line
    while p < depth:
        totals = add_products(totals, x, rows, p, depth - p)
        p += size
    return sum_lanes(totals[0]), sum_lanes(totals[1]), sum_lanes(totals[2]), sum_lanes(totals[3])


@njit
def by_dots(m: int, n: int, k: int, a: Value, b: Value, c: Value, start: Value) -> None:
    """For few rows of A, and both operands contiguous along the depth. Each operand is (pointer, stride, stride).

    B is read once, from memory. Taking a column from each quarter of it makes four streams that the CPU can follow.
    """
    quarter = ceil_div(n, 4)
    for first in range(quarter):
        count = 4 if first + 3 * quarter < n else ceil_div(n - first, quarter)
        for i in range(m):
            dots = four_dots(k, advance(a[0], i * a[1]), advance(b[0], first * b[2]), quarter * b[2], count)
            for d in range(count):
                j, total = first + d * quarter, dots[d]
                if address(start[0]):
                    total += start[0][i * start[1] + j * start[2]]
                c[0][i * c[1] + j * c[2]] = total
