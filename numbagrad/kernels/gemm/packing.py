"""Copying parts of matrices into the order in which a tile reads them. 16-bit floats are widened on the way."""

from numbagrad.codegen.simd import element, lanes, load, prefetch, store, transpose_block, transpose_square
from numbagrad.kernels.gemm.blocking import PACKED_DEPTH, PANEL_BYTES
from numbagrad.runtime.jit.dialect import Pointer, Value, advance, ceil_div, inline, itemsize, njit, word

PREFETCHED_BYTES = 4096  # how far a copy of rows looks ahead


@inline
def cut_rows(source: Pointer, step: int, depth: int, count: int, target: Pointer, width: int, ahead: int) -> None:
    """Cut `depth` rows of `count` elements into panels of `width`, which lie PACKED_DEPTH rows apart.

    A panel's rows are padded to whole vectors. The row of the source that is `ahead` further on is prefetched.
    """
    padded = ceil_div(width, lanes(source)) * lanes(source)
    for p in range(depth):
        row, panel = advance(source, p * step), advance(target, p * padded)
        for left in range(0, count, width):
            if ahead:
                prefetch(row, ahead * step + left)
            for j in range(0, width, lanes(source)):
                store(panel, j, load(row, left + j, count - left - j))
            panel = advance(panel, padded * PACKED_DEPTH)


@njit
def pack(source: Pointer, step: int, stride: int, depth: int, count: int, target: Pointer, width: int) -> None:
    """Copy `depth` rows of `count` elements that lie `stride` apart into rows of `width`."""
    size = lanes(source)
    if stride == 1:
        copy_rows(source, step, depth, count, target, width, 24)
    elif step == 1:
        for j in range(0, count, size):
            whole = depth - depth % size if j + size <= count else 0
            for p in range(0, whole, size):
                transpose_square(advance(source, j * stride + p), stride, advance(target, p * width + j), width)
            for p in range(whole, depth, size):
                corner, destination = advance(source, j * stride + p), advance(target, p * width + j)
                transpose_block(corner, stride, destination, width, min(size, count - j), min(size, depth - p))
    else:
        for p in range(depth):
            for j in range(count):
                target[p * width + j] = element(source, p * step + j * stride)


@inline
def copy_rows(source: Pointer, step: int, depth: int, count: int, target: Pointer, width: int, ahead: int) -> None:
    """`cut_rows` for one panel, of any width."""
    for p in range(depth):
        for j in range(0, count, lanes(source)):
            if ahead:
                prefetch(source, (p + ahead) * step + j)
            store(target, p * width + j, load(source, p * step + j, count - j))


@njit
def pack_block(b: Value, depth: int, count: int, target: Pointer) -> None:
    """`count` columns of (pointer, row stride, column stride), as panels that lie PACKED_DEPTH rows apart."""
    (source, step, stride), panel = b, word(PANEL_BYTES // itemsize(target))
    if stride == 1:
        cut_rows(source, step, depth, count, target, panel, 1 + PREFETCHED_BYTES // (max(count, 32) * itemsize(source)))
        return
    for j in range(0, count, panel):
        columns = advance(source, j * stride)
        pack(columns, step, stride, depth, min(panel, count - j), advance(target, j * PACKED_DEPTH), panel)
