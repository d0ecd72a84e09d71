"""All indexing is one kernel, `mover`. `locate` goes first where indices must be combined, or all checked early."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagrad.codegen.simd import formula, lanes, load, prefetch, splat, store
from numbagrad.ir.expr import maximum, minimum
from numbagrad.runtime.jit.dialect import Pointer, Value, advance, failure, inline, njit, unsigned_range

AHEAD, AHEAD_VECTORS = 8, 8  # the rows that indices lead to are asked for early, or the start of long ones
_COMBINE = {"add": operator.add, "prod": operator.mul, "amax": maximum, "amin": minimum, "set": lambda old, new: new}


@njit
def locate(offsets: Pointer, index: Pointer, size: int, wrap: int, stride: int, start: int, stop: int) -> int:
    """`wrap` is added to negative indices: it is the size, or 0 where they are not allowed."""
    signs = 0
    for i in unsigned_range(start, stop):
        position = index[i] + (wrap if index[i] < 0 else 0)
        signs |= position | (size - 1 - position)
        offsets[i] = position * stride
    if signs >= 0:
        return 0
    while start < stop - 1 and -wrap <= index[start] < size:
        start += 1
    return failure(index[start])


def mover(mode: str, reads: bool) -> Callable[..., Any]:
    """The kernel that combines a source into a target. The index applies to the source if it `reads`, or to the target.

    `bounds` are as for `locate`. `axes` go inwards, each as (extent, stride of the target, of the source, of the
    index). An item is `chunk` steps along axis number `cut`. Everything else is visited in order, so repeated indices
    give one result.
    """
    combine, overwrites = formula(_COMBINE[mode]), mode == "set"
    usual = (1, 0, 1) if reads else (0, 1, 1)  # the strides of indexing along a last axis

    @inline
    def move_row(target: Pointer, source: Pointer, length: int, source_stride: int) -> None:
        whole = length - length % lanes(target)
        for i in range(0, whole, lanes(target)):
            new = load(source, i) if source_stride else splat(source, source[0])
            store(target, i, combine(load(target, i), new))
        if whole < length:
            new = load(source, whole, length - whole) if source_stride else splat(source, source[0])
            store(
                target, whole, new if overwrites else combine(load(target, whole, length - whole), new), length - whole
            )

    @inline
    def move_each(target: Pointer, source: Pointer, index: Pointer, length: int, steps: Value, bounds: Value) -> int:
        size, wrap, stride = bounds
        for j in range(length):
            position = index[j * steps[2]]
            if np.uint64(np.int64(position)) >= np.uint64(size):
                if not -wrap <= position < 0:
                    return failure(position)
                position += wrap
            to, origin = j * steps[0], j * steps[1]
            to, origin = (to, origin + position * stride) if reads else (to + position * stride, origin)
            target[to] = combine(target[to], source[origin])
        return 0

    @njit
    def move(
        target: Pointer,
        source: Pointer,
        index: Pointer,
        bounds: Value,
        axes: Value,
        cut: int,
        chunk: int,
        start: int,
        stop: int,
    ) -> int:
        size, wrap, stride = bounds
        first, last = start * chunk, len(axes) - 1
        share = min(stop * chunk, axes[cut][0]) - first
        planes = 1
        for axis in range(last - 1):
            planes *= share if axis == cut else axes[axis][0]
        down, across = axes[last - 1], axes[last]
        rows, columns = share if cut == last - 1 else down[0], share if cut == last else across[0]
        by_rows = across[1] == 1 and across[2] <= 1 and across[3] == 0 and columns > 2
        for plane in range(planes):
            t, s, o, rest = first * axes[cut][1], first * axes[cut][2], first * axes[cut][3], plane
            for axis in range(last - 2, -1, -1):
                rest, i = divmod(rest, share if axis == cut else axes[axis][0])
                t, s, o = t + i * axes[axis][1], s + i * axes[axis][2], o + i * axes[axis][3]
            for row in range(rows):
                to, origin, status = advance(target, t), advance(source, s), 0
                if by_rows:
                    given = index[o]
                    if not -wrap <= given < size:
                        return failure(given)
                    if row + AHEAD < rows:
                        later = index[o + AHEAD * down[3]] * stride
                        for i in range(0, min(columns, AHEAD_VECTORS * lanes(to)), lanes(to)):
                            prefetch(origin if reads else to, later + i)
                            if not reads:
                                prefetch(origin, AHEAD * down[2] + i)
                    offset = (given + wrap if given < 0 else given) * stride
                    move_row(
                        advance(to, 0 if reads else offset), advance(origin, offset if reads else 0), columns, across[2]
                    )
                elif across[1:] == usual and stride == 1:
                    status = move_each(to, origin, advance(index, o), columns, usual, (size, wrap, 1))
                else:
                    status = move_each(to, origin, advance(index, o), columns, across[1:], bounds)
                if status:
                    return status
                t, s, o = t + down[1], s + down[2], o + down[3]
        return 0

    return move


@njit
def band(out: Pointer, count: int, columns: int, low: int, high: int, start: int, stop: int) -> None:
    """The rows, then the columns, of the `count` elements from diagonal `low` up to diagonal `high`."""
    done, row = 0, max(1 - high, 0)
    while done < count:
        first, end = max(row + low, 0), min(row + high, columns)
        for i in range(end - first):
            out[done + i], out[count + done + i] = row, first + i
        done, row = done + end - first, row + 1
