"""All indexing is two kernels: `locate` checks indices and turns them into offsets, and `mover` follows those."""

import operator
from collections.abc import Callable
from typing import Any

from numbagrad.kernels.expr import maximum, minimum
from numbagrad.kernels.simd import formula, lanes, load, splat, store
from numbagrad.runtime.jit import Pointer, Value, advance, failure, inline, njit, unsigned_range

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
    """The kernel that combines a source into a target. Offsets apply to the source if it `reads`, or to the target.

    `axes` go inwards, each as (extent, stride of the target, of the source, of the offsets). An item is `chunk` steps
    along axis number `cut`. Everything else is visited in order, so repeated offsets give one result.
    """
    combine, overwrites = formula(_COMBINE[mode]), mode == "set"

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

    @njit
    def move(
        target: Pointer, source: Pointer, offsets: Pointer, axes: Value, cut: int, chunk: int, start: int, stop: int
    ) -> None:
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
            for _ in range(rows):
                if by_rows:
                    to, origin = (t, s + offsets[o]) if reads else (t + offsets[o], s)
                    move_row(advance(target, to), advance(source, origin), columns, across[2])
                else:
                    for j in range(columns):
                        to, origin, offset = t + j * across[1], s + j * across[2], offsets[o + j * across[3]]
                        to, origin = (to, origin + offset) if reads else (to + offset, origin)
                        target[to] = combine(target[to], source[origin])
                t, s, o = t + down[1], s + down[2], o + down[3]

    return move


@njit
def count_true(counts: Pointer, mask: Pointer, length: int, block: int, start: int, stop: int) -> None:
    """How many of each block are set."""
    for item in range(start, stop):
        total = 0
        for i in unsigned_range(item * block, min((item + 1) * block, length)):
            total += mask[i] != 0
        counts[item] = total


@njit
def find_true(
    out: Pointer, room: int, counts: Pointer, mask: Pointer, length: int, block: int, start: int, stop: int
) -> None:
    """The positions that are set. There is no branch on the mask: each position is written, and kept if it is set."""
    found = 0
    for item in range(start):
        found += counts[item]
    for item in range(start, stop):
        i, end, limit = item * block, min((item + 1) * block, length), min(found + counts[item], room)
        while i < end and found < limit:
            out[found] = i
            found += mask[i] != 0
            i += 1
