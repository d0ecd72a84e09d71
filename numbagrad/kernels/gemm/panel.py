"""`multiply_panel(rows, columns, arguments)`: any number of rows by one panel of B, which is a tile's width at most.

The arguments are those of a register tile, from `depth` on.
"""

from collections.abc import Callable
from typing import Any

from numbagrad.codegen.simd import lanes
from numbagrad.kernels.gemm.blocking import STEPS, TILE_ROWS, TILE_VECTORS
from numbagrad.kernels.gemm.microkernel import register_tile
from numbagrad.runtime.jit.dialect import Value, advance, inline, njit


@inline
def moved(matrix: Value, rows: int) -> Value:
    """A (pointer, row stride), so many rows further down."""
    return advance(matrix[0], rows * matrix[1]), matrix[1]


def _tile_of_width(width: int, narrower: Callable[..., None] | None) -> Callable[..., None]:
    # With fewer than eight sums a tile waits on them, so spare rows cost nothing.
    has_pair = width >= 3
    six, four = register_tile(range(5, TILE_ROWS + 1), width), register_tile(range(1 + 2 * has_pair, 5), width)
    pair = register_tile(range(1, 3), width) if has_pair else four

    @njit
    def tile(rows: int, columns: int, arguments: Value) -> None:
        depth, a, b, c, start, ahead = arguments
        while rows:
            done = 4 if 7 <= rows <= 8 else min(rows, TILE_ROWS)
            if done >= 5:
                six(done, columns, depth, a, b, c, start, ahead)
            elif done >= 3 or not has_pair:
                four(done, columns, depth, a, b, c, start, ahead)
            else:
                pair(done, columns, depth, a, b, c, start, ahead)
            rows -= done
            a = advance(a[0], done * a[1]), a[1], a[2]
            c, start, ahead = moved(c, done), moved(start, done), moved(ahead, depth // STEPS)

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
