"""A sparse matrix applied along one axis: average pooling, interpolation, padding, and their gradients.

A matrix is (starts, sources, weights, inputs, outputs): the entries of row `o` run from `starts[o]` to `starts[o + 1]`.
"""

from numbagrad.kernels.rows import transpose
from numbagrad.kernels.simd import fma, lanes, load, splat, store
from numbagrad.runtime.jit import Pointer, Value, advance, inline, like, njit


@inline
def combine(matrix: Value, output: int, source: Pointer, step: int, count: Value) -> Value:
    """One row of the matrix times vectors that lie `step` apart. A single weight of 1 makes an exact copy."""
    starts, sources, weights = matrix[:3]
    first, last = starts[output], starts[output + 1]
    if first == last:
        return splat(source, 0)
    total = load(source, sources[first] * step, count) * weights[first]
    for entry in range(first + 1, last):
        total = fma(load(source, sources[entry] * step, count), weights[entry], total)
    return total


@njit
def outer_axis(source: Pointer, out: Pointer, matrix: Value, inner: int, start: int, stop: int) -> None:
    """An item is one output, for one index of the earlier axes. Vectors run along the later ones."""
    inputs, outputs = matrix[3:]
    outer, output = divmod(start, outputs)
    for item in range(start, stop):
        rows, j = advance(source, outer * inputs * inner), 0
        while j < inner:
            store(out, item * inner + j, combine(matrix, output, advance(rows, j), inner, inner - j), inner - j)
            j += lanes(out)
        outer, output = (outer, output + 1) if output + 1 < outputs else (outer + 1, 0)


@njit
def last_axis(source: Pointer, out: Pointer, matrix: Value, rows: int, scratch: Value, start: int, stop: int) -> None:
    """An item is as many rows as a vector has lanes. They are transposed, so that each row has its own lane."""
    (inputs, outputs), (before, after, spare), size = matrix[3:], scratch, lanes(out)
    for row in range(start * size, min(stop * size, rows), size):
        count = min(size, rows - row)
        transpose(advance(source, row * inputs), inputs, before, size, count, inputs, before)
        for first in range(0, outputs, size):
            width = min(size, outputs - first)
            for i in range(width):
                store(after, i * size, combine(matrix, first + i, before, size, None))
            transpose(after, size, advance(out, row * outputs + first), outputs, width, count, spare)


@njit
def long_rows(source: Pointer, out: Pointer, matrix: Value, start: int, stop: int) -> None:
    """An item is one element of the output, for rows that are too few or too long to transpose."""
    starts, sources, weights, inputs, outputs = matrix
    row, output = divmod(start, outputs)
    for item in range(start, stop):
        first, last = starts[output], starts[output + 1]
        total = source[row * inputs + sources[first]] * weights[first] if first < last else like(out, 0)
        for entry in range(first + 1, last):
            total += source[row * inputs + sources[entry]] * weights[entry]
        out[item] = total
        row, output = (row, output + 1) if output + 1 < outputs else (row + 1, 0)
