"""Reversing axes, which no layout can do: strides are never negative."""

from numbagrad.codegen.simd import lanes, load, store
from numbagrad.runtime.jit.dialect import Pointer, Value, advance, inline, njit

SHORT_ROW, ROWS_AT_ONCE = 8, 256  # rows as short as a pixel's channels are copied down their columns


@inline
def copy_row(target: Pointer, source: Pointer, length: int, step: int) -> None:
    if step == 1:
        whole = length - length % lanes(source)
        for i in range(0, whole, lanes(source)):
            store(target, i, load(source, i))
        store(target, whole, load(source, whole, length - whole), length - whole)
    elif step == -1:  # as a constant, so that it vectorises
        for i in range(length):
            target[i] = source[-i]
    else:
        for i in range(length):
            target[i] = source[i * step]


@njit
def gather(out: Pointer, x: Pointer, first: int, axes: Value, start: int, stop: int) -> None:
    """An item is an element of `out`. Axes go inwards, as (extent, stride in x), from x's element `first`."""
    (height, down), (width, step) = axes[-2], axes[-1]
    while start < stop:
        rest, column = divmod(start, width)
        rest, row = divmod(rest, height)
        offset = first + row * down
        for axis in range(len(axes) - 3, -1, -1):
            rest, index = divmod(rest, axes[axis][0])
            offset += index * axes[axis][1]
        while start < stop and row < height:
            target, source = advance(out, start), advance(x, offset + column * step)
            length, rows = min(width - column, stop - start), 1
            if length == width and width < SHORT_ROW:
                rows = min(height - row, (stop - start) // width, ROWS_AT_ONCE)
                for i in range(width):
                    for j in range(rows):
                        target[j * width + i] = source[j * down + i * step]
            else:
                copy_row(target, source, length, step)
            start, row, column, offset = start + rows * length, row + rows, 0, offset + rows * down
