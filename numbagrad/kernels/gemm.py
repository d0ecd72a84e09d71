"""The serial matrix product, for any sizes and strides. It is compiled once a dtype, and other kernels call it."""

from collections.abc import Callable
from typing import Any

from numbagrad.kernels.blocking import (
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
from numbagrad.kernels.simd import fma, lanes, load, prefetch, splat, store, sum_lanes, transpose_block
from numbagrad.kernels.tile import register_tile
from numbagrad.runtime import host
from numbagrad.runtime.jit import Pointer, Value, address, advance, ceil_div, inline, njit, pointer_to, word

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


@njit
def by_tiles(
    m: int, n: int, k: int, a: Value, b: Value, c: Value, start: Value, scratch: Pointer, after: Pointer
) -> None:
    (a, a_row, a_step), (b, b_step, b_column), (c, c_row, _), (start, start_row, _) = a, b, c, start
    itemsize = VECTOR_BYTES // lanes(a)
    panel, block = PANEL_BYTES // itemsize, BLOCK_BYTES // itemsize
    strip = advance(scratch, DEPTH * block)
    # Rows that are far apart fall into few cache sets. Copying them pays if they are read often enough.
    pack_b = (b_column != 1 and n > 1) or (
        m > 4 * TILE_ROWS and b_step * itemsize > PANEL_BYTES and min(k, DEPTH) * b_step * itemsize > 32768
    )
    pack_a = a_row == 1 and a_step * itemsize >= 1024 and n > 2 * panel
    # Such a B goes a panel at a time, and the next one arrives from memory while this one is multiplied.
    streams = pack_b and not pack_a and b_step == 1 and m <= FEW_ROWS and n * k * itemsize >= DISTANT_BYTES
    block = panel if streams else block
    layers = max(ceil_div(k, DEPTH), 1)
    for layer in range(layers):
        p = k * layer // layers
        depth = k * (layer + 1) // layers - p
        ahead = (scratch, word(0))
        if address(after):
            coming = advance(b, (p + depth) * b_step) if layer + 1 < layers else after
            ahead = (coming, min(ceil_div(b_step, max(m // TILE_ROWS, 1)), LINE_BYTES // itemsize))
        for left in range(0, n, block):
            right = min(left + block, n)
            if pack_b:
                for j in range(left, right, panel):
                    pack(
                        advance(b, p * b_step + j * b_column),
                        b_step,
                        b_column,
                        depth,
                        min(panel, right - j),
                        advance(scratch, (j - left) * depth),
                        panel,
                    )
            # With B in the L1 cache, a panel can run down all the rows at once.
            height = (
                STRIP_ROWS
                if pack_a
                else m
                if not streams and (right - left <= panel or (depth * panel * itemsize <= 16384 and m <= 256))
                else TILE_ROWS
            )
            for i in range(0, m, height):
                rows = min(height, m - i)
                left_operand = (advance(a, i * a_row + p * a_step), a_row, a_step)
                if streams:
                    wanted = right + panel * i // m, min(right + panel * (i + rows) // m, n)
                    ask_for_columns(advance(b, p), b_column, depth, *wanted)
                if pack_a:
                    pack(left_operand[0], a_step, word(1), depth, rows, strip, word(STRIP_ROWS))
                    left_operand = (strip, word(1), word(STRIP_ROWS))
                for j in range(left, right, panel):
                    right_operand = (
                        (advance(scratch, (j - left) * depth), panel)
                        if pack_b
                        else (advance(b, p * b_step + j), b_step)
                    )
                    first = (advance(start, i * start_row + j), start_row) if address(start) else (start, word(0))
                    multiply_panel(
                        rows,
                        min(panel, right - j),
                        (depth, left_operand, right_operand, (advance(c, i * c_row + j), c_row), first, ahead),
                    )
        start, start_row = c, c_row


def routine(dtype: str) -> Callable[..., int]:
    """See `matmul.gemm`, through which it is called."""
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
