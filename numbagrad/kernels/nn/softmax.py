"""Softmax along contiguous rows, each of which stays in cache between its passes.

Both forward kernels give each row's peak, and its total of exp(x - peak) with the peak clamped to `limit`. By `mode`,
`out` then gets nothing (0), the softmax (1) or its logarithm (2).
"""

import math
from typing import Any

from numba import types

from numbagrad.codegen import vectors
from numbagrad.codegen.simd import (
    across_lanes,
    first_lanes,
    formula,
    lanes,
    load,
    log,
    prefetch,
    splat,
    store,
    sum_lanes,
    transpose_block,
    vector_of,
    where,
)
from numbagrad.ir.math import elementary
from numbagrad.ir.math.softmax import clamped, exp_below, larger
from numbagrad.runtime.jit.dialect import Pointer, advance, intrinsic, like, njit, word

SOFTMAX, LOGARITHM = 1, 2
AHEAD = 512
BAND = 2048  # elements. Each pass is made over a band of rows, so that their long chains of latency overlap

_clamped, _exp_below, _larger, _largest = formula(clamped), formula(exp_below), formula(larger), across_lanes(larger)
_exp = formula(elementary.exp_nonpositive)


@njit
def rows(
    x: Pointer, out: Pointer, peaks: Pointer, totals: Pointer, n: int, mode: int, limit: float, start: int, stop: int
) -> None:
    """Vectors run along each row."""
    width, band = lanes(x), max(BAND // n, 1)
    whole = (n - 1) // width * width
    rest = n - whole
    tail = first_lanes(x, rest)
    for first in range(start, stop, band):
        last = min(first + band, stop)
        for row in range(first, last):
            largest = where(tail, load(x, row * n + whole, rest), -math.inf)
            for i in range(row * n, row * n + whole, width):
                largest = _larger(largest, load(x, i))
            peaks[row] = _largest(largest)
        for row in range(first, last):
            peak, partial, end = _clamped(peaks[row], limit), splat(x, 0), row * n + whole
            for i in range(row * n, end, width):
                prefetch(x, i + band * n)  # memory would otherwise sit idle during this pass
                prefetch(out, i + AHEAD if mode else 0)
                value = _exp_below(load(x, i), peak)
                partial += value
                if mode == SOFTMAX:
                    store(out, i, value)
            value = where(tail, _exp_below(where(tail, load(x, end, rest), peak), peak), 0)
            totals[row] = sum_lanes(partial + value)
            if mode == SOFTMAX:
                store(out, end, value, rest)
        for row in range(first, last if mode else first):
            end = row * n + whole
            if mode == SOFTMAX:
                share = like(x, 1) / totals[row]
                for i in range(row * n, end, width):
                    store(out, i, load(out, i) * share)
                store(out, end, load(out, end, rest) * share, rest)
            else:
                peak, log_total = peaks[row], log(totals[row])
                for i in range(row * n, end, width):
                    store(out, i, load(x, i) - peak - log_total)
                store(out, end, load(x, end, rest) - peak - log_total, rest)


@njit
def rows_backward(g: Pointer, y: Pointer, out: Pointer, n: int, mode: int, start: int, stop: int) -> None:
    """`y` is the forward pass's result."""
    width = lanes(y)
    whole = (n - 1) // width * width
    rest = n - whole
    for row in range(start, stop):
        end = row * n + whole
        last_g, last_y = load(g, end, rest), load(y, end, rest)
        partial = last_g * last_y if mode == SOFTMAX else last_g
        for i in range(row * n, end, width):
            partial += load(g, i) * load(y, i) if mode == SOFTMAX else load(g, i)
        total = sum_lanes(partial)
        for i in range(row * n, end, width):
            store(
                out, i, load(y, i) * (load(g, i) - total) if mode == SOFTMAX else load(g, i) - _exp(load(y, i)) * total
            )
        store(out, end, last_y * (last_g - total) if mode == SOFTMAX else last_g - _exp(last_y) * total, rest)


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
            peak = _larger(peak, load(block, i))
        store(peaks, first, peak, live)
        peak, total = _clamped(peak, limit), splat(x, 0)
        for i in range(0, n * width, width):
            value = _exp_below(load(block, i), peak)
            total += value
            if mode == SOFTMAX:
                store(block, i, value)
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
