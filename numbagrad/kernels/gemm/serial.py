"""The serial matrix product, for any sizes and strides. It is compiled once a dtype, and other kernels call it.

B is taken a block of columns at a time, and each block a layer of rows at a time, which is packed into panels and
stays in the L2 cache. A strip of A's rows stays in L1 while it meets each panel. Whatever is needed next is
prefetched meanwhile. Layers depend on the depth alone, so an element is summed in one order however the work is cut.

A matrix is (pointer, row stride, column stride). Panels are (pointer, row stride, distance for each column), so that
they can also be those of a B that is not packed.
"""

from collections.abc import Callable

from numbagrad.codegen.simd import lanes, prefetch, widening_pointer_to
from numbagrad.kernels.gemm.blocking import (
    BLOCK_SYMBOL,
    CUT_ROWS,
    DEPTH,
    DISTANT_BYTES,
    DOT_COLUMNS,
    DOT_ROWS,
    LINE_BYTES,
    PACKED_DEPTH,
    PANEL_BYTES,
    STEPS,
    STRIP_ROWS,
    TILE_ROWS,
)
from numbagrad.kernels.gemm.dots import by_dots
from numbagrad.kernels.gemm.microkernel import Pairs
from numbagrad.kernels.gemm.packing import copy_rows, cut_rows, pack_block
from numbagrad.kernels.gemm.panel import multiply_panel
from numbagrad.runtime.jit.dialect import (
    Pointer,
    Value,
    address,
    advance,
    caster,
    ceil_div,
    inline,
    itemsize,
    njit,
    pointer_like,
    pointer_to,
    symbol,
    word,
    words,
)

FEW_ROWS = 128  # of A. So few wait on a distant B, unless it is read in the order of its addresses
PAGE_BYTES = 4096  # rows that are this far apart fall into one set of the L1 cache
_block_address = symbol(BLOCK_SYMBOL)


@inline
def block_bytes() -> int:
    return words(_block_address())[0]


@inline
def at(matrix: Value, row: int, column: int) -> Value:
    """The part of a matrix from an element on."""
    pointer, down, across = matrix
    return advance(pointer, row * down + column * across), down, across


@inline
def flipped(matrix: Value) -> Value:
    return matrix[0], matrix[2], matrix[1]


@inline
def even_share(total: int, most: int, unit: int) -> int:
    """The size, a multiple of `unit`, of the fewest pieces of at most `most` that make up `total`."""
    return most if total <= most else ceil_div(ceil_div(total, ceil_div(total, most)), unit) * unit


@inline
def needs_packed_b(m: int, n: int, k: int, a: Value, b: Value) -> bool:
    # Rows that are far apart fall into few cache sets. Copying them pays if they are read often, or come from memory.
    row_bytes = b[1] * itemsize(b[0])
    far_apart = row_bytes > PANEL_BYTES and min(k, DEPTH) * row_bytes > 32768
    worthwhile = m > 4 * TILE_ROWS or n * k * itemsize(b[0]) >= DISTANT_BYTES
    return itemsize(b[0]) != itemsize(a[0]) or (b[2] != 1 and n > 1) or (far_apart and worthwhile)


@inline
def needs_packed_a(m: int, n: int, k: int, a: Value) -> bool:
    """Whether A is by columns that are far apart, and is read often or comes from memory."""
    size = itemsize(a[0])
    return a[1] == 1 and a[2] * size >= 1024 and m > 1 and (n * size > 2 * PANEL_BYTES or m * k * size >= DISTANT_BYTES)


@inline
def multiply(
    rows: int, j: int, n: int, depth: int, a: Value, panels: Value, c: Value, start: Value, ahead: Value
) -> None:
    """Rows of A by the panel at column `j` of `n`."""
    b, columns = (advance(panels[0], j * panels[2]), panels[1]), min(PANEL_BYTES // itemsize(a[0]), n - j)
    multiply_panel(rows, columns, (depth, a, b, at(c, 0, j)[:2], at(start, 0, j)[:2], ahead))


@inline
def in_order(first: Pointer, count: int, m: int, depth: int) -> Value:
    """The `ahead` with which the tiles down a panel share out `count` contiguous elements."""
    turns = max(ceil_div(m, TILE_ROWS) * (depth // STEPS), 1)
    return first, min(ceil_div(count, turns), LINE_BYTES // itemsize(first))


@inline
def as_runs(b: Value, depth: int, n: int) -> Value:
    """A layer of B as contiguous runs: (pointer, their stride, lines in each, tiles that it takes to prefetch them)."""
    line = LINE_BYTES // itemsize(b[0])
    runs, stride, length = (depth, b[1], n) if b[2] == 1 else (n, b[2], depth)
    lines = ceil_div(length, line) + (stride % line > 0)
    return b[0], stride, lines, lines * ceil_div(runs, max(depth // STEPS, 1))


@inline
def across_runs(runs: Value, turn: int, depth: int) -> Value:
    """The `ahead` with which a tile takes one line from each of many runs. Before its turn, it takes nothing new."""
    first, stride, lines, turns = runs
    if not 0 <= turn < turns:
        return first, word(0)
    group, line = divmod(turn, lines)
    return advance(first, group * (depth // STEPS) * stride + line * LINE_BYTES // itemsize(first)), stride


@inline
def ask_for_rows(a: Value, rows: int, first: int, last: int) -> None:
    """Prefetch a range of the columns of some rows."""
    line = LINE_BYTES // itemsize(a[0])
    for p in range(first, last, line if a[2] == 1 else 1):
        for i in range(0, rows, line if a[1] == 1 else 1):
            prefetch(a[0], i * a[1] + p * a[2])


@njit
def by_strips(m: int, n: int, depth: int, operands: Value, by_columns: bool, spare: Pointer, upcoming: Value) -> None:
    """One layer of one block, a strip of rows at a time. The last tiles prefetch the `upcoming` runs of B.

    A is packed in `spare` if it is `by_columns`, or if its rows would evict each other.
    """
    a, panels, c, start = operands
    size = itemsize(a[0])
    panel = PANEL_BYTES // size
    collides = a[2] == 1 and (a[1] * size + 32) % PAGE_BYTES < 64 and a[1] > depth and n >= 4 * panel
    height, across = STRIP_ROWS if by_columns else TILE_ROWS, ceil_div(n, panel)
    turn = min(upcoming[3] - ceil_div(m, TILE_ROWS) * across, 0)
    unit = LINE_BYTES // size if a[2] == 1 else 1
    share = ceil_div(depth, across * (height // TILE_ROWS) * unit) * unit  # of the next rows, for each tile to ask for
    for top in range(0, m, height):
        rows, strip, asked = min(height, m - top), at(a, top, 0), 0
        if by_columns:
            cut_rows(strip[0], a[2], depth, rows, spare, CUT_ROWS, 0)
        elif collides:
            copy_rows(strip[0], a[1], rows, depth, spare, PACKED_DEPTH, 0)
            strip = spare, word(PACKED_DEPTH), word(1)
        for i in range(0, rows, TILE_ROWS):
            if by_columns:
                padded = ceil_div(CUT_ROWS, lanes(spare)) * lanes(spare)
                strip = advance(spare, i // CUT_ROWS * padded * PACKED_DEPTH + i % CUT_ROWS), word(1), padded
            of_c, of_start = at(c, top + i, 0), at(start, top + i, 0)
            for j in range(0, n, panel):
                ask_for_rows(at(a, top + height, 0), height, asked, min(asked + share, depth))
                ahead = across_runs(upcoming, turn, depth)
                multiply(min(TILE_ROWS, rows - i), j, n, depth, strip, panels, of_c, of_start, ahead)
                turn, asked = turn + 1, asked + share


@inline
def fits_down_panels(m: int, n: int, k: int, size: int) -> bool:
    """Whether all the rows can run down one panel after another, as they may when no operand comes from afar."""
    if n * size <= PANEL_BYTES:
        return k <= DEPTH or m * k * size < DISTANT_BYTES
    return m <= 256 and min(k, DEPTH) * PANEL_BYTES <= 16384 and max(m, n) * k * size < DISTANT_BYTES


@njit
def by_tiles(
    m: int, n: int, k: int, a: Value, b: Value, c: Value, start: Value, scratch: Pointer, after: Pointer
) -> None:
    size = itemsize(a[0])
    panel, spare = PANEL_BYTES // size, pointer_like(a[0], address(scratch) + PACKED_DEPTH * block_bytes())
    packs, distant = needs_packed_b(m, n, k, a, b), n * k * itemsize(b[0]) >= DISTANT_BYTES
    # A layer's weight has each panel in one piece, so the next can stream in while this one is multiplied.
    streams = distant and m <= FEW_ROWS and b[1] == 1 and b[2] == k and a[2] == 1
    packs_a = needs_packed_a(m, n, k, a)
    down_panels = not packs_a and (streams or address(after) != 0 or fits_down_panels(m, n, k, size))
    block, layer = panel if streams else even_share(n, block_bytes() // size, panel), even_share(k, DEPTH, 16)
    for left in range(0, n, block):
        width, of_c = min(block, n - left), at(c, 0, left)
        for first in range(0, max(k, 1), layer):
            depth, of_a, of_b = min(layer, k - first), at(a, 0, first), at(b, first, left)
            before, is_last = of_c if first else at(start, 0, left), first + layer >= k
            following = at(b, 0, left + block) if is_last else at(b, first + layer, left)
            panels = pointer_like(scratch, address(of_b[0])), b[1], word(1)
            if packs:
                pack_block(of_b, depth, width, scratch)
                panels = scratch, word(panel), word(PACKED_DEPTH)
            if not down_panels:
                expects = distant and not (is_last and left + block >= n)
                upcoming = as_runs(following, depth, width) if expects else (b[0], word(0), word(0), word(0))
                by_strips(m, width, depth, (of_a, panels, of_c, before), packs_a, spare, upcoming)
                continue
            ahead = b[0], word(0)
            if streams:
                ahead = in_order(advance(b[0], (left + panel) * k + first * panel), depth * panel, m, depth)
            elif address(after):
                ahead = in_order(after if is_last else following[0], depth * b[1], m, depth)
            for j in range(0, width, panel):
                multiply(m, j, width, depth, of_a, panels, of_c, before, ahead)


@inline
def suits_dots(m: int, n: int, k: int, a: Value, b: Value) -> bool:
    is_thin = m <= DOT_ROWS or (n <= DOT_COLUMNS and 2 * n * lanes(a[0]) <= k)
    return is_thin and a[2] == 1 and b[1] == 1 and k >= lanes(a[0])


@inline
def is_small(m: int, n: int, k: int, a: Value, b: Value) -> bool:
    """Whether it is one layer of one block, with nothing to pack."""
    fits = k <= DEPTH and n * itemsize(a[0]) <= block_bytes() and fits_down_panels(m, n, k, itemsize(a[0]))
    return fits and not needs_packed_b(m, n, k, a, b) and not needs_packed_a(m, n, k, a)


def routine(dtype: str, stored: str, paired: bool = False) -> Callable[..., int]:
    """See `batched.gemm`, through which it is called. B is of the dtype `stored`, which may be a 16-bit float.

    If `paired`, each element of A and B is two bfloat16s.
    """
    to, to_b = pointer_to(dtype), widening_pointer_to(stored)
    to_a = caster(Pairs()) if paired else to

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
        start_step: int,
        scratch: int,
        after: int,
    ) -> int:
        left, right, result = (to_a(a), a_row, a_step), (to_b(b), b_step, b_column), (to(c), c_row, word(1))
        first = (to(start), start_row, start_step) if start else (to(0), word(0), word(0))  # every part of it is null
        if not paired and suits_dots(m, n, k, left, right):
            if m <= n:
                by_dots(m, n, k, left, right, result, first)
            else:
                by_dots(n, m, k, flipped(right), flipped(left), flipped(result), flipped(first))
        elif is_small(m, n, k, left, right):  # other kernels make thousands of these, so they skip all the blocking
            panels, ahead = (
                (to(b), b_step, word(1)),
                in_order(to(after), k * b_step, m, k) if after else (to(b), word(0)),
            )
            for j in range(0, n, PANEL_BYTES // itemsize(left[0])):
                multiply(m, j, n, k, left, panels, result, first, ahead)
        else:
            by_tiles(m, n, k, left, right, result, first, to(scratch), to_b(after))
        return 0

    return product
