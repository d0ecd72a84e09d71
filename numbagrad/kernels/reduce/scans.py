"""Running totals, carried in 64 bits, and running extremes, along the middle axis of (outer, n, inner).

`sizes` are (n, inner, tile). An item is up to `tile` neighbouring lines.
"""

import operator
from typing import Any

from numba import types

from numbagrad.codegen import vectors
from numbagrad.codegen.simd import lanes, load, store
from numbagrad.runtime.jit.dialect import (
    Pointer,
    Value,
    advance,
    ceil_div,
    inline,
    intrinsic,
    like,
    njit,
    unsigned_range,
)

FEW_LINES = 4  # this few lines are quicker one after another, each with its total in a register
_OPERATIONS = {"sum": (operator.add, 0), "prod": (operator.mul, 1)}


@inline
def lines_of(item: int, n: int, inner: int, tile: int) -> Value:
    """Where an item's lines start, and how many there are."""
    outer, column = divmod(item, ceil_div(inner, tile)) if inner > tile else (item, 0)
    return outer * n * inner + column * tile, min(tile, inner - column * tile)


def scan(operation: str) -> Any:
    """Before each step, the total so far is multiplied by that position's `decay`, if there is one."""
    combine, neutral = _OPERATIONS[operation]

    @njit
    def kernel(
        x: Pointer, decay: Pointer, out: Pointer, totals: Pointer, step: int, sizes: Value, start: int, stop: int
    ) -> None:
        """`step` is 1, or -1 to start from the end."""
        n, inner, tile = sizes
        first = 0 if step > 0 else n - 1
        for item in range(start, stop) if step > 0 else range(stop - 1, start - 1, -1):  # one way through memory
            corner, width = lines_of(item, n, inner, tile)
            if width <= FEW_LINES:
                for line in range(corner, corner + width):
                    total, at = like(totals, neutral), line + first * inner
                    for _ in range(n):
                        total = combine(total if decay is None else total * decay[at], x[at])
                        out[at] = total
                        at += step * inner
                continue
            for j in unsigned_range(0, width):
                totals[j] = neutral
            for i in range(n):
                at = corner + (first + i * step) * inner
                source, factors, target = advance(x, at), advance(decay, at), advance(out, at)
                for j in unsigned_range(0, width):
                    target[j] = totals[j] = combine(totals[j] if decay is None else totals[j] * factors[j], source[j])

    return kernel


def _summing_lanes(reverse: bool) -> Any:
    @intrinsic
    def running_sum(typing: Any, kind: Any, carry: Any) -> Any:
        """A float32 vector's running sums after `carry`, and the next carry. They are worked out in float64."""
        count, order = kind.lanes, -1 if reverse else 1

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            wide = vectors.llvm_type("float64", count)
            sums = builder.fpext(args[0], wide)
            for shift in (order * 2**i for i in range(count.bit_length() - 1)):
                sources = [lane - shift if 0 <= lane - shift < count else count for lane in range(count)]
                sums = builder.fadd(sums, vectors.shuffle(builder, sums, wide(-0.0), sources))
            total = builder.extract_element(sums, vectors.I32(0 if reverse else count - 1))
            result = builder.fptrunc(builder.fadd(sums, vectors.splat(builder, args[1], count)), args[0].type)
            return context.make_tuple(builder, signature.return_type, (result, builder.fadd(args[1], total)))

        return types.Tuple((kind, types.float64))(kind, types.float64), emit

    return running_sum


def sum_rows(reverse: bool) -> Any:
    """Running sums of float32 rows, a vector at a time. An item is a row."""
    running_sum = _summing_lanes(reverse)

    @njit
    def kernel(x: Pointer, out: Pointer, n: int, start: int, stop: int) -> None:
        width = lanes(x)
        for item in range(start, stop):
            row, carry = (start + stop - 1 - item if reverse else item) * n, 0.0
            for done in range(0, n - width + 1, width):
                at = row + (n - width - done if reverse else done)
                sums, carry = running_sum(load(x, at), carry)
                store(out, at, sums)
            rest = n % width
            at = row if reverse else row + n - rest
            store(out, at, running_sum(load(x, at, rest), carry)[0], rest)

    return kernel


@inline
def beats(value: float, best: float, largest: int) -> bool:
    """Whether `value` replaces `best` as the running extreme. A tie goes to `value`, and NaN beats every number."""
    return (value >= best if largest else value <= best) or value != value


@njit
def running_best(
    x: Pointer, values: Pointer, indices: Pointer, largest: int, sizes: Value, start: int, stop: int
) -> None:
    """The running maximum of each line, or its minimum unless `largest`, and the index at which it was found."""
    n, inner, tile = sizes
    for item in range(start, stop):
        first, width = lines_of(item, n, inner, tile)
        if inner == 1:
            at, end = first, first + n
            while at < end:  # a loop for each running extreme, whose end is a branch that is rarely taken
                best, index = x[at], at - first
                while True:
                    values[at], indices[at], at = best, index, at + 1
                    if at == end or beats(x[at], best, largest):
                        break
            continue
        for i in range(n):
            at, back = first + i * inner, inner if i else 0
            source, own, own_index = advance(x, at), advance(values, at), advance(indices, at)
            bests, earlier = advance(own, -back) if i else source, advance(own_index, -back)
            for j in unsigned_range(0, width):
                value, best, index = source[j], bests[j], earlier[j]
                own[j], own_index[j] = (value, i) if beats(value, best, largest) else (best, index)


@njit
def sum_reigns(
    x: Pointer, indices: Pointer, out: Pointer, totals: Pointer, sizes: Value, start: int, stop: int
) -> None:
    """Give each element the sum of x over the positions at which `indices` names it as the running extreme."""
    (n, inner, tile), zero = sizes, like(x, 0)
    for item in range(stop - 1, start - 1, -1):  # one way through memory
        first, width = lines_of(item, n, inner, tile)
        if inner == 1:
            total = zero
            for i in range(n - 1, -1, -1):
                total += x[first + i]
                out[first + i], total = (total, zero) if indices[first + i] == i else (zero, total)
            continue
        for j in unsigned_range(0, width):
            totals[j] = zero
        for i in range(n - 1, -1, -1):
            at = first + i * inner
            source, chosen, target = advance(x, at), advance(indices, at), advance(out, at)
            for j in unsigned_range(0, width):
                total = totals[j] + source[j]
                target[j], totals[j] = (total, zero) if chosen[j] == i else (zero, total)
