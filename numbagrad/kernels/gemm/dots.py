"""Products with a few rows or columns, as dot products along the depth. They need no packing."""

from numbagrad.codegen.simd import fma, lanes, load, prefetch, splat, sum_lanes
from numbagrad.runtime.jit.dialect import Pointer, Value, address, advance, inline, njit


@inline
def four_dots(depth: int, x: Pointer, rows: Pointer, stride: int, count: int) -> Value:
    """The dot products of `x` with up to four rows. Those past `count` repeat the last."""
    size, r0 = lanes(x), rows
    r1, r2, r3 = (
        advance(r0, min(1, count - 1) * stride),
        advance(r0, min(2, count - 1) * stride),
        advance(r0, min(3, count - 1) * stride),
    )
    t0 = t1 = t2 = t3 = splat(x, 0)
    whole = depth - depth % size
    for p in range(0, whole, size):
        v = load(x, p)
        for row in (r0, r1, r2, r3):  # these rows are read once, from memory, and the CPU is slow to follow short ones
            prefetch(row, 8 * stride + p)
        t0, t1, t2, t3 = (
            fma(v, load(r0, p), t0),
            fma(v, load(r1, p), t1),
            fma(v, load(r2, p), t2),
            fma(v, load(r3, p), t3),
        )
    left = depth - whole
    if left:
        v = load(x, whole, left)
        t0, t1 = fma(v, load(r0, whole, left), t0), fma(v, load(r1, whole, left), t1)
        t2, t3 = fma(v, load(r2, whole, left), t2), fma(v, load(r3, whole, left), t3)
    return sum_lanes(t0), sum_lanes(t1), sum_lanes(t2), sum_lanes(t3)


@njit
def by_dots(m: int, n: int, k: int, a: Value, b: Value, c: Value, start: Value) -> None:
    """For few rows of A, and both operands contiguous along the depth. Each operand is (pointer, stride, stride)."""
    for j in range(0, n, 4):
        count = min(4, n - j)
        for i in range(m):
            dots = four_dots(k, advance(a[0], i * a[1]), advance(b[0], j * b[2]), b[2], count)
            for d in range(count):
                total = dots[d]
                if address(start[0]):
                    total += start[0][i * start[1] + (j + d) * start[2]]
                c[0][i * c[1] + (j + d) * c[2]] = total
