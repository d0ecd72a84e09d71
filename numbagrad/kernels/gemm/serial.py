"""The serial matrix product, for any sizes and strides. It is compiled once a dtype, and other kernels call it."""

from collections.abc import Callable
from typing import Any

from numbagrad.codegen.simd import fma, lanes, load, prefetch, splat, store, sum_lanes, transpose_block
from numbagrad.kernels.gemm.blocking import (
    BLOCK_BYTES,
    DEPTH,
    DOT_COLUMNS,
    DOT_ROWS,
    LINE_BYTES,
    PANEL_BYTES,
    STRIP_ROWS,
    TILE_ROWS,
    TILE_VECTORS,
)
from numbagrad.kernels.gemm.microkernel import register_tile
from numbagrad.runtime import host
from numbagrad.runtime.jit.dialect import Pointer, Value, address, advance, ceil_div, inline, njit, pointer_to, word

VECTOR_BYTES = host.VECTOR_BYTES
FEW_ROWS, DISTANT_BYTES = 128, 256 << 10  # so few rows of A wait on a B of this size, which may not be in any cache
PREFETCHED_ROWS = 24


@inline
def moved(matrix: Value, rows: int) -> Value:
    return advance(matrix[0], rows * matrix[1]), matrix[1]


def _tile_of_width(width: int, narrower: Callable[..., None] | None) -> Callable[..., None]:
    full, four, two, one = (register_tile(rows, width) for rows in (TILE_ROWS, 4, 2, 1))

    @njit
    def tile(rows: int, columns: int, arguments: Value) -> None:
        depth, a, b, c, start, ahead = arguments
        while rows:
            if rows >= TILE_ROWS:
                full(columns, depth, a, b, c, start, ahead)
                done = TILE_ROWS
            elif rows >= 4:
                four(columns, depth, a, b, c, start, ahead)
                done = 4
            elif rows >= 2:
                two(columns, depth, a, b, c, start, ahead)
                done = 2
            else:
                one(columns, depth, a, b, c, start, ahead)
                done = 1
            rows -= done
            a = advance(a[0], done * a[1]), a[1], a[2]
            c, start, ahead = moved(c, done), moved(start, done), moved(ahead, depth)

    if narrower is None:
        return tile

    @inline
    def either(rows: int, columns: int, arguments: Value) -> None:
        if columns > (width - 1) * lanes(arguments[1][0]):
            tile(rows, columns, arguments)
        else:
            narrower(rows, columns, arguments)

    return either


def _any_width() -> Any:
    panel = None
    for width in range(1, TILE_VECTORS + 1):
        panel = _tile_of_width(width, panel)
    return panel


multiply_panel = _any_width()


@njit
def pack(source: Pointer, step: int, stride: int, depth: int, count: int, target: Pointer, width: int) -> None:
    """Copy `depth` rows of `count` elements that lie `stride` apart into rows of `width`."""
    size = lanes(source)
    if stride == 1:
        for p in range(depth):
            for j in range(0, count, size):
                prefetch(source, (p + PREFETCHED_ROWS) * step + j)
                store(target, p * width + j, load(source, p * step + j, count - j))
    elif step == 1:
        for j in range(0, count, size):
            for p in range(0, depth, size):
                corner, destination = advance(source, j * stride + p), advance(target, p * width + j)
                transpose_block(corner, stride, destination, width, min(size, count - j), min(size, depth - p))
    else:
        for p in range(depth):
            for j in range(count):
                target[p * width + j] = source[p * step + j * stride]


@njit
def ask_for_columns(b: Pointer, stride: int, depth: int, first: int, last: int) -> None:
    """Prefetch a range of columns, each of which is contiguous."""
    for j in range(first, last):
        for p in range(0, depth, LINE_BYTES * lanes(b) // VECTOR_BYTES):
            prefetch(b, j * stride + p)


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


@inline
def packing(m: int, n: int, k: int, a: Value, b: Value) -> Value:
    """Whether to copy A, whether to copy B, and whether B streams: a panel at a time, while the next one arrives."""
    (_, a_row, a_step), (_, b_step, b_column), itemsize = a, b, VECTOR_BYTES // lanes(a[0])
    # Rows that are far apart fall into few cache sets. Copying them pays if they are read often enough.
    far_apart = b_step * itemsize > PANEL_BYTES and min(k, DEPTH) * b_step * itemsize > 32768
    pack_b = (b_column != 1 and n > 1) or (far_apart and m > 4 * TILE_ROWS)
    pack_a = a_row == 1 and a_step * itemsize >= 1024 and n * itemsize > 2 * PANEL_BYTES
    streams = pack_b and not pack_a and b_step == 1 and m <= FEW_ROWS and n * k * itemsize >= DISTANT_BYTES
    return pack_a, pack_b, streams


@inline
def by_layer(m: int, n: int, depth: int, operands: Value, how: Value, scratch: Pointer, ahead: Value) -> None:
    """A product that is no deeper than DEPTH, a block of columns at a time."""
    (a, a_row, a_step), (b, b_step, b_column), (c, c_row), (start, start_row) = operands
    (pack_a, pack_b, streams), itemsize = how, VECTOR_BYTES // lanes(a)
    panel, strip = PANEL_BYTES // itemsize, advance(scratch, DEPTH * BLOCK_BYTES // itemsize)
    block = panel if streams else BLOCK_BYTES // itemsize
    for left in range(0, n, block):
        right = min(left + block, n)
        for j in range(left, right if pack_b else left, panel):
            target = advance(scratch, (j - left) * depth)
            pack(advance(b, j * b_column), b_step, b_column, depth, min(panel, right - j), target, panel)
        # With B in the L1 cache, a panel can run down all the rows at once.
        at_once = not streams and (right - left <= panel or (depth * PANEL_BYTES <= 16384 and m <= 256))
        height = STRIP_ROWS if pack_a else m if at_once else TILE_ROWS
        for i in range(0, m, height):
            rows, of_a = min(height, m - i), (advance(a, i * a_row), a_row, a_step)
            if streams:
                ask_for_columns(b, b_column, depth, right + panel * i // m, min(right + panel * (i + rows) // m, n))
            if pack_a:
                pack(of_a[0], a_step, word(1), depth, rows, strip, word(STRIP_ROWS))
                of_a = (strip, word(1), word(STRIP_ROWS))
            for j in range(left, right, panel):
                of_b = (advance(scratch, (j - left) * depth), panel) if pack_b else (advance(b, j), b_step)
                of_c = (advance(c, i * c_row + j), c_row)
                first = (advance(start, i * start_row + j), start_row) if address(start) else (start, word(0))
                multiply_panel(rows, min(panel, right - j), (depth, of_a, of_b, of_c, first, ahead))


@njit
def by_tiles(
    m: int, n: int, k: int, a: Value, b: Value, c: Value, start: Value, scratch: Pointer, after: Pointer
) -> None:
    how, layers, before = packing(m, n, k, a, b), max(ceil_div(k, DEPTH), 1), start[:2]
    for layer in range(layers):
        first, last = k * layer // layers, k * (layer + 1) // layers
        ahead = (scratch, word(0))
        if address(after):  # the tiles share out the next layer of B, at no more than a line for each step
            pace = min(ceil_div(b[1], max(m // TILE_ROWS, 1)), LINE_BYTES * lanes(after) // VECTOR_BYTES)
            ahead = (advance(b[0], last * b[1]) if last < k else after, pace)
        of_a, of_b = (advance(a[0], first * a[2]), a[1], a[2]), (advance(b[0], first * b[1]), b[1], b[2])
        by_layer(m, n, last - first, (of_a, of_b, c[:2], before), how, scratch, ahead)
        before = c[:2]


def routine(dtype: str) -> Callable[..., int]:
    """See `batched.gemm`, through which it is called."""
    at = pointer_to(dtype)

    def product(
        m: int,
        n: int,
        k: int,
        a: int,
        a_row: int,
        a_step: int,
        b: int,
        b_step: int,
        b_column: int,
        c: int,
        c_row: int,
        start: int,
        start_row: int,
        scratch: int,
        after: int,
    ) -> int:
        left, right = (at(a), a_row, a_step), (at(b), b_step, b_column)
        result, first = (at(c), c_row, word(1)), (at(start), start_row, word(1))
        if (
            a_step == 1
            and b_step == 1
            and k >= lanes(left[0])
            and (m <= DOT_ROWS or (n * lanes(left[0]) * 4 <= k * 2 and n <= DOT_COLUMNS))
        ):
            if m <= n:
                by_dots(m, n, k, left, right, result, first)
            else:
                by_dots(n, m, k, flipped(right), flipped(left), flipped(result), flipped(first))
        else:
            by_tiles(m, n, k, left, right, result, first, at(scratch), at(after))
        return 0

    return product


@inline
def flipped(matrix: Value) -> Value:
    return matrix[0], matrix[2], matrix[1]
