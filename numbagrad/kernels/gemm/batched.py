"""Batched matrix products, cut into blocks for the threads, and the call by which any kernel multiplies matrices."""

from typing import Any

from numba import types

from numbagrad.kernels.gemm.blocking import DOT_COLUMNS, DOT_ROWS, LINE_BYTES
from numbagrad.runtime.jit.dialect import (
    I8,
    Pointer,
    Value,
    address,
    advance,
    call,
    ceil_div,
    inline,
    intrinsic,
    itemsize,
    njit,
    pointer_like,
)


@inline
def gemm(
    routine: int,
    m: int,
    n: int,
    k: int,
    a: Value,
    b: Value,
    c: Value,
    start: Value,
    scratch: Pointer,
    after: int = 0,
    start_step: int = 1,
) -> None:
    """C = start + A @ B, on this thread. `routine` and `scratch` come from `core.plans.product.gemm_arguments`.

    `a` and `b` are (pointer, row stride, column stride). `c` and `start` are (pointer, row stride), with contiguous
    rows. `start` may be `c` itself, a bias with a row stride of 0, or (None, 0). If B is one of many packed panels
    that come from memory, `after` is the address of the next, which is prefetched. With a `start_step` of 0, each row
    of `start` is one value, repeated for the width of a panel.
    """
    call(routine, (m, n, k, *a, *b, *c, address(start[0]), start[1], start_step, scratch, after))


@inline
def only_if(start: Value, wanted: bool) -> Value:
    """A `start` for `gemm`, or a null one, which stays null from row to row."""
    return start if wanted else (pointer_like(start[0], 0), 0)


@inline
def corner(matrices: Value, outer: int, inner: int, row: int, column: int) -> Pointer:
    """Matrices are (pointer, two batch strides, row stride, column stride)."""
    return advance(matrices[0], outer * matrices[1] + inner * matrices[2] + row * matrices[3] + column * matrices[4])


@intrinsic
def touch(typing: Any, pointer: Any) -> Any:
    """Read an element for its cache line. Of many prefetches in a row, the CPU drops most."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.load_atomic(builder.bitcast(args[0], I8.as_pointer()), "monotonic", 1)  # LLVM keeps an atomic load

    return types.void(pointer), emit


@inline
def fetch(matrices: Value, outer: int, inner: int, span: int) -> None:
    """Bring in a whole matrix in the order of its addresses, which is several times faster than a tile's order."""
    first = corner(matrices, outer, inner, 0, 0)
    for i in range(0, span, LINE_BYTES // itemsize(first)):
        touch(advance(first, i))


@njit
def product(
    routine: int, scratch: Pointer, sizes: Value, a: Value, b: Value, c: Value, bias: Value, start: int, stop: int
) -> None:
    """An item is one block of one matrix of C. Neighbouring blocks are multiplied together, and share their packing."""
    inner_batch, m, n, k, block_rows, block_columns, fetched = sizes
    across, down = ceil_div(n, block_columns), ceil_div(m, block_rows)
    # The routine may take dot products for a thin block, and they round differently. So that the result does not depend
    # on where the threads' shares end, a thin block at the edge is never joined to its neighbours.
    dots = a[4] == 1 and b[3] == 1
    joined_down = down - (dots and m - (down - 1) * block_rows <= DOT_ROWS)
    joined_across = across - (dots and n - (across - 1) * block_columns <= DOT_COLUMNS)
    item = start
    while item < stop:
        matrix, block = divmod(item, across * down)
        outer, inner = divmod(matrix, inner_batch)
        row, column = divmod(block, across)
        wide = max(min(stop - item, joined_across - column), 1)
        tall = max(min((stop - item) // across, joined_down - row), 1) if wide == across else 1
        i, j = row * block_rows, column * block_columns
        fetch(a, outer, inner, fetched[0])
        fetch(b, outer, inner, fetched[1])
        gemm(
            routine,
            min(tall * block_rows, m - i),
            min(wide * block_columns, n - j),
            k,
            (corner(a, outer, inner, i, 0), a[3], a[4]),
            (corner(b, outer, inner, 0, j), b[3], b[4]),
            (corner(c, outer, inner, i, j), c[3]),
            (corner(bias, outer, inner, i, j), bias[3]),
            scratch,
            0,
            bias[4],
        )
        item += tall * wide
