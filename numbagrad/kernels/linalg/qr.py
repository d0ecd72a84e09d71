"""The QR factorisation by Householder reflections, a block of columns at a time.

Every matrix is stored by columns, so that each column is a contiguous row here. A block's reflections multiply to
I + Z.T @ V, where the rows of V are their vectors. Applying that, or its transpose, takes two matrix products.
"""

import math

from numbagrad.codegen.simd import fma, lanes, load, max_lanes, maximum, splat, store, sum_lanes
from numbagrad.kernels.gemm.batched import gemm
from numbagrad.runtime.jit.dialect import Pointer, Value, advance, ceil_div, inline, like, njit, word


@njit
def reflect(job: Value, x: Pointer, count: int, length: int, first: Pointer, second: Pointer, depth: int) -> None:
    """x += x @ first.T @ second, for `count` rows of x and `depth` rows of the others."""
    (routine, packing), m, dots = job.work, job.m, job.dots
    if depth:
        gemm(routine, count, depth, length, (x, m, 1), (first, 1, m), (dots, depth), (None, 0), packing)
        gemm(routine, count, length, depth, (dots, depth, 1), (second, m, 1), (x, m), (x, m), packing)


@inline
def largest_magnitude(x: Pointer, n: int) -> float:
    largest = splat(x, 0)
    for i in range(0, n, lanes(x)):
        value = load(x, i, n - i)
        largest = maximum(largest, maximum(value, -value))
    return max_lanes(largest)


@inline
def scaled_squares(x: Pointer, n: int, scale: float) -> float:
    total = splat(x, 0)
    for i in range(0, n, lanes(x)):
        value = load(x, i, n - i) / scale
        total = fma(value, value, total)
    return sum_lanes(total)


@inline
def clear_column(x: Pointer, n: int, v: Pointer, z: Pointer) -> None:
    """The reflection that leaves only x[0], with the sign that LAPACK gives it. `v` and `z` start as zeros."""
    head, largest = x[0], largest_magnitude(advance(x, 1), n - 1)
    if largest == 0:
        return
    scale = max(largest, abs(head))  # so that the squares neither overflow nor vanish
    x[0] = -math.copysign(scale * math.sqrt(scaled_squares(x, n, scale)), head)
    gap = head - x[0]
    factor = gap / x[0]
    for i in range(1, n, lanes(x)):
        value = load(x, i, n - i) / gap
        store(v, i, value, n - i)
        store(z, i, value * factor, n - i)
    v[0], z[0] = like(x, 1), factor


@inline
def block_of(job: Value, matrix: int, top: int) -> Value:
    """V and Z of the block that starts at column `top`, from that row down, and how many reflections it has."""
    corner = (matrix * job.k + top) * job.m + top
    return advance(job.v, corner), advance(job.z, corner), min(job.block, job.k - top)


@njit
def factor_block(job: Value, a: Pointer, n: int, top: int, start: int, stop: int) -> None:
    """An item is a matrix. Each column meets the block's earlier reflections, and then adds its own."""
    m = job.m
    for matrix in range(start, stop):
        v, z, depth = block_of(job, matrix, top)
        for j in range(depth):
            x = advance(a, (matrix * n + top + j) * m + top)
            reflect(job, x, word(1), m - top, z, v, j)
            clear_column(advance(x, j), m - top - j, advance(v, j * m + j), advance(z, j * m + j))
            reflect(job, advance(z, j * m), word(1), m - top, v, z, j)


@njit
def update(job: Value, a: Pointer, n: int, top: int, start: int, stop: int) -> None:
    """An item is a group of the columns after a block, which its reflections are applied to."""
    after = min(top + job.block, job.k)
    for item in range(start, stop):
        matrix, index = divmod(item, ceil_div(n - after, job.group))
        (v, z, depth), first = block_of(job, matrix, top), after + index * job.group
        reflect(
            job, advance(a, (matrix * n + first) * job.m + top), min(job.group, n - first), job.m - top, z, v, depth
        )


@njit
def accumulate(job: Value, q: Pointer, n: int, start: int, stop: int) -> None:
    """Turn the identity's first n columns into Q's. An item is a group of them: a late one, then an early one."""
    groups = ceil_div(n, job.group)
    for item in range(start, stop):
        matrix, turn = divmod(item, groups)
        first = (turn // 2 if turn % 2 else groups - 1 - turn // 2) * job.group  # later columns meet more blocks
        last = min(first + job.group, n)
        for top in range((min(last, job.k) - 1) // job.block * job.block, -1, -job.block):
            (v, z, depth), left = block_of(job, matrix, top), max(first, top)
            reflect(job, advance(q, (matrix * n + left) * job.m + top), last - left, job.m - top, v, z, depth)
