"""Reversing an axis, which no layout can do: strides are never negative."""

from numbagrad.kernels.simd import lanes, load, store
from numbagrad.runtime.jit import Pointer, advance, njit


@njit
def reverse(out: Pointer, x: Pointer, length: int, width: int, start: int, stop: int) -> None:
    """An item is a row of `width` elements. Each run of `length` rows is written in the opposite order."""
    while start < stop:
        first = start - start % length
        end, mirror = min(first + length, stop), 2 * first + length - 1
        if width == 1:
            for row in range(start, end):
                out[row] = x[mirror - row]
        else:
            for row in range(start, end):
                target, source = advance(out, row * width), advance(x, (mirror - row) * width)
                whole = width - width % lanes(x)
                for column in range(0, whole, lanes(x)):
                    store(target, column, load(source, column))
                store(target, whole, load(source, whole, width - whole), width - whole)
        start = end
