"""Running totals along the middle axis of (outer, n, inner), carried in 64 bits.

`sizes` are (n, inner, first, step): a scan starts at position `first` and moves by `step`, which is 1 or -1.
"""

import math
from typing import Any

from numbagrad.kernels import expr, powers
from numbagrad.kernels.simd import formula
from numbagrad.runtime.jit import Pointer, Value, advance, ceil_div, like, njit, unsigned_range


def _log_add_exp(a: expr.Expr, b: expr.Expr) -> expr.Expr:
    return expr.maximum(a, b) + powers.softplus(expr.where(a.eq(b), 0, -abs(a - b)))


_OPERATIONS = {"sum": (expr.Expr.__add__, 0), "prod": (expr.Expr.__mul__, 1), "logsumexp": (_log_add_exp, -math.inf)}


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
        for item in range(start, stop):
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
