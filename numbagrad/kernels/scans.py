"""Running totals along the middle axis of (outer, n, inner), carried in 64 bits.

`sizes` are (n, inner, first, step): a scan starts at position `first` and moves by `step`, which is 1 or -1.
"""

from typing import Any

from numba import types

from numbagrad.kernels import expr
from numbagrad.kernels.simd import formula, lanes, load, store
from numbagrad.runtime import vectors
from numbagrad.runtime.jit import Pointer, Value, advance, ceil_div, intrinsic, like, njit, unsigned_range

_OPERATIONS = {"sum": (expr.Expr.__add__, 0), "prod": (expr.Expr.__mul__, 1)}


def scan(operation: str) -> Any:
    """Before each step, the total so far is multiplied by that position's `decay`, if there is one."""
    combine, neutral = formula(_OPERATIONS[operation][0]), _OPERATIONS[operation][1]

    @njit
    def kernel(
        x: Pointer, decay: Pointer, out: Pointer, totals: Pointer, tile: int, sizes: Value, start: int, stop: int
    ) -> None:
        """An item is up to `tile` neighbouring lines."""
        n, inner, first, step = sizes
        across = ceil_div(inner, tile)
        for item in range(start, stop) if step > 0 else range(stop - 1, start - 1, -1):  # one way through memory
            if inner == 1:
                total, at = like(totals, neutral), item * n + first
                for _ in range(n):
                    total = combine(total if decay is None else total * decay[at], x[at])
                    out[at] = total
                    at += step
                continue
            outer, column = item // across, item % across * tile
            width = min(tile, inner - column)
            for j in unsigned_range(0, width):
                totals[j] = neutral
            for i in range(n):
                at = (outer * n + first + i * step) * inner + column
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


@njit
def running_best(
    x: Pointer, values: Pointer, indices: Pointer, n: int, inner: int, largest: int, start: int, stop: int
) -> None:
    """An item is one line. The latest of a tie is chosen, and NaN beats every number."""
    for line in range(start, stop):
        at = line // inner * (n - 1) * inner + line
        best, index = x[at], 0
        for i in range(n):
            value = x[at]
            if (value >= best if largest else value <= best) or value != value:
                best, index = value, i
            values[at], indices[at] = best, index
            at += inner
