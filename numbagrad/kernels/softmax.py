"""Softmax along contiguous rows, each of which stays in cache between its passes.

Both kernels give each row's peak, clamped to `limit`, and its total of exp(x - peak). By `mode`, `out` then gets
nothing (0), the softmax (1) or its logarithm (2).
"""

import math
from typing import Any

from numba import types

from numbagrad.kernels import expr
from numbagrad.kernels.simd import (
    exp,
    first_lanes,
    formula,
    lanes,
    load,
    log,
    max_lanes,
    maximum,
    splat,
    store,
    sum_lanes,
    transpose_block,
    vector_of,
    where,
)
from numbagrad.runtime import vectors
from numbagrad.runtime.jit import Pointer, advance, intrinsic, njit, word

SOFTMAX, LOGARITHM = 1, 2

_clamped = formula(lambda x, limit: expr.minimum(expr.maximum(x, -limit), limit))


@njit
def rows(
    x: Pointer, out: Pointer, peaks: Pointer, totals: Pointer, n: int, mode: int, limit: float, start: int, stop: int
) -> None:
    """Vectors run along each row."""
    width = lanes(x)
    whole = (n - 1) // width * width
    rest = n - whole
    tail = first_lanes(x, rest)
    for row in range(start, stop):
        source, target = advance(x, row * n), advance(out, row * n)
        last = load(source, whole, rest)
        largest = other = where(tail, last, -math.inf)
        for i in range(0, whole, width):
            largest, other = other, maximum(largest, load(source, i))  # two chains hide the latency
        peak = peaks[row] = _clamped(max_lanes(maximum(largest, other)), limit)
        last = exp(last - peak)
        partial = where(tail, last, 0)
        for i in range(0, whole, width):
            value = exp(load(source, i) - peak)
            partial += value
            if mode == SOFTMAX:
                store(target, i, value)
        total = totals[row] = sum_lanes(partial)
        if mode == SOFTMAX:
            share = 1 / splat(x, total)
            for i in range(0, whole, width):
                store(target, i, load(target, i) * share)
            store(target, whole, last * share, rest)
        elif mode == LOGARITHM:
            log_total = log(total)
            for i in range(0, whole, width):
                store(target, i, load(source, i) - peak - log_total)
            store(target, whole, load(source, whole, rest) - peak - log_total, rest)


@intrinsic
def _store_as_rows(typing: Any, block: Any, target: Any, row_count: Any, n: Any) -> Any:
    """Undo `transpose_block`: the lanes of a square block become packed rows of n elements."""
    kind = vector_of(block)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        source, output, count, length = args
        vector, mask = vectors.llvm_type(kind.element, kind.lanes), vectors.first_lanes(builder, length, kind.lanes)
        starts = [builder.gep(source, [vectors.I64(i * kind.lanes)]) for i in range(kind.lanes)]
        for i, row in enumerate(vectors.transpose(builder, [vectors.load(builder, at, vector) for at in starts])):
            with builder.if_then(builder.icmp_signed("<", vectors.I64(i), count), likely=True):
                vectors.store(builder, builder.gep(output, [builder.mul(vectors.I64(i), length)]), row, mask)

    return types.void(block, target, word, word), emit


@njit
def short_rows(
    x: Pointer,
    out: Pointer,
    peaks: Pointer,
    totals: Pointer,
    n: int,
    mode: int,
    limit: float,
    count: int,
    block: Pointer,
    start: int,
    stop: int,
) -> None:
    """For rows that fit in a vector. An item is a vector's worth of rows, transposed so that each has a lane."""
    width = lanes(x)
    for first in range(start * width, stop * width, width):
        live = min(width, count - first)
        transpose_block(advance(x, first * n), n, block, width, live, n)
        peak = load(block, 0)
        for i in range(width, n * width, width):
            peak = maximum(peak, load(block, i))
        peak, total = _clamped(peak, limit), splat(x, 0)
        for i in range(0, n * width, width):
            value = exp(load(block, i) - peak)
            total += value
            if mode == SOFTMAX:
                store(block, i, value)
        store(peaks, first, peak, live)
        store(totals, first, total, live)
        if mode == SOFTMAX:
            share = 1 / total
            for i in range(0, n * width, width):
                store(block, i, load(block, i) * share)
        elif mode == LOGARITHM:
            log_total = log(total)
            for i in range(0, n * width, width):
                store(block, i, load(block, i) - peak - log_total)
        if mode:
            _store_as_rows(block, advance(out, first * n), live, n)
