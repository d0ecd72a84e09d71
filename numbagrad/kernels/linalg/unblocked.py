"""Elimination a row at a time, for what the blocked kernels do not take: complex matrices, and oblong ones.

An item is one contiguous matrix, which is overwritten.
"""

import math

from numbagrad.runtime.jit.dialect import Pointer, Value, advance, failure, inline, like, njit, unsigned_range


@inline
def _subtract(target: Pointer, factor: Value, source: Pointer, count: int) -> None:
    for j in unsigned_range(0, count):
        target[j] -= factor * source[j]


@inline
def _inverse(x: Value) -> Value:
    """Numba's complex division raises at zero."""
    return like(x, math.inf) if x == 0 else like(x, 1) / x


@njit
def lu(
    a: Pointer, order: Pointer, signs: Pointer, m: int, n: int, pivots: int, checked: int, start: int, stop: int
) -> int:
    for item in range(start, stop):
        x, rows, signs[item] = advance(a, item * m * n), advance(order, item * m), 1
        for i in range(m):
            rows[i] = i
        for k in range(min(m, n)):
            best, largest = k, -1.0
            for i in range(k, m if pivots else k):
                size = abs(x[i * n + k].real) + abs(x[i * n + k].imag)
                if size > largest:
                    best, largest = i, size
            if best != k:
                rows[k], rows[best], signs[item] = rows[best], rows[k], -signs[item]
                for j in range(n):
                    x[k * n + j], x[best * n + j] = x[best * n + j], x[k * n + j]
            if x[k * n + k] == 0:
                if checked:
                    return failure(k + 1)
                continue
            for i in range(k + 1, m):
                x[i * n + k] /= x[k * n + k]
                _subtract(advance(x, i * n + k + 1), x[i * n + k], advance(x, k * n + k + 1), n - k - 1)
    return 0


@njit
def substitute(a: Pointer, b: Pointer, n: int, columns: int, upper: int, unit: int, start: int, stop: int) -> None:
    for item in range(start, stop):
        triangle, x = advance(a, item * n * n), advance(b, item * n * columns)
        for done in range(n):
            i = n - 1 - done if upper else done
            row, first = advance(x, i * columns), i + 1 if upper else 0
            for k in range(first, first + done):
                _subtract(row, triangle[i * n + k], advance(x, k * columns), columns)
            scale = _inverse(triangle[i * n + i])
            for j in range(0 if unit else columns):
                row[j] *= scale


@njit
def cholesky(a: Pointer, failures: Pointer, n: int, checked: int, start: int, stop: int) -> int:
    """Only the lower triangle is read or written."""
    for item in range(start, stop):
        x, failures[item] = advance(a, item * n * n), 0
        for i in range(n):
            for j in range(i + 1):
                rest = x[i * n + j]
                for k in range(j):
                    rest -= x[i * n + k] * x[j * n + k].conjugate()
                x[i * n + j] = rest * _inverse(x[j * n + j]) if j < i else math.sqrt(rest.real)
            if not x[i * n + i].real > 0:
                if checked:
                    return failure(i + 1)
                failures[item] = i + 1
                break
    return 0


@njit
def swaps_of(order: Pointer, swaps: Pointer, rows: Pointer, m: int, count: int, start: int, stop: int) -> None:
    """LAPACK's form of a permutation: the row, counted from 1, that each row in turn is swapped with."""
    for item in range(start, stop):
        for i in range(m):
            rows[i] = i
        for i in range(count):
            other = i
            while rows[other] != order[item * m + i]:
                other += 1
            swaps[item * count + i], rows[other] = other + 1, rows[i]


@njit
def order_of(swaps: Pointer, order: Pointer, m: int, count: int, start: int, stop: int) -> int:
    for item in range(start, stop):
        rows = advance(order, item * m)
        for i in range(m):
            rows[i] = i
        for i in range(count):
            other = swaps[item * count + i] - 1
            if not 0 <= other < m:
                return failure(other + 1)
            rows[i], rows[other] = rows[other], rows[i]
    return 0
