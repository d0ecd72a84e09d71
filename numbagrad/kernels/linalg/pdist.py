"""Euclidean distances between the rows of a matrix, listed in the order of an upper triangle."""

import math

from numbagrad.codegen.simd import fma, lanes, load, splat, store, sum_lanes
from numbagrad.runtime.jit.dialect import Pointer, advance, inline, njit


@inline
def place(i: int, j: int, n: int) -> int:
    """The index of the pair of rows i < j in the flat list of distances."""
    return i * n - i * (i + 3) // 2 + j - 1


@njit
def distances(x: Pointer, n: int, width: int, out: Pointer, start: int, stop: int) -> None:
    """Each row's Euclidean distance to every later row.

    An item is a row: early and late ones alternate, for balance.
    """
    for item in range(start, stop):
        i = n - 1 - item // 2 if item % 2 else item // 2
        for j in range(i + 1, n):
            total = splat(x, 0)
            for k in range(0, width, lanes(x)):
                apart = load(x, i * width + k, width - k) - load(x, j * width + k, width - k)
                total = fma(apart, apart, total)
            out[place(i, j, n)] = math.sqrt(sum_lanes(total))


@njit
def gradient(x: Pointer, n: int, width: int, pulls: Pointer, own: Pointer, out: Pointer, start: int, stop: int) -> None:
    """Each row's differences from the others, weighted by their pairs' `pulls`, which are first gathered in `own`."""
    for i in range(start, stop):
        for j in range(n):
            own[j] = 0 if i == j else pulls[place(min(i, j), max(i, j), n)]
        for k in range(0, width, lanes(x)):
            column, left = advance(x, k), width - k
            here, total = load(column, i * width, left), splat(x, 0)
            for j in range(n):
                total = fma(here - load(column, j * width, left), own[j], total)
            store(out, i * width + k, total, left)
