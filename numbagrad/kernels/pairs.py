"""Between a square matrix and the list of its elements above the diagonal."""

from numbagrad.runtime.jit import Pointer, advance, njit, unsigned_range


@njit
def copy_pairs(square: Pointer, listed: Pointer, n: int, to_square: int, start: int, stop: int) -> None:
    for i in range(start, stop):
        row, part = advance(square, i * n + i + 1), advance(listed, i * n - i * (i + 1) // 2)
        source, target = (part, row) if to_square else (row, part)
        for j in unsigned_range(0, n - i - 1):
            target[j] = source[j]
