"""A sparse matrix applied along one axis: average pooling, interpolation, padding, and their gradients.

A matrix is (starts, sources, weights, inputs, outputs): the entries of row `o` run from `starts[o]` to `starts[o + 1]`.
"""

from numbagrad.codegen.simd import fma, lanes, load, prefetch, splat, store
from numbagrad.kernels.conv.rows import copy_row, transpose
from numbagrad.runtime.jit.dialect import Pointer, Value, advance, inline, like, njit


@inline
def combine(matrix: Value, output: int, source: Pointer, step: int, count: Value) -> Value:
    """One row of the matrix times vectors that lie `step` apart."""
    starts, sources, weights = matrix[:3]
    total, entry = splat(source, 0), starts[output]
    while entry < starts[output + 1]:
        total = fma(load(source, sources[entry] * step, count), weights[entry], total)
        entry += 1
    return total


@njit
def outer_axis(source: Pointer, out: Pointer, matrix: Value, inner: int, start: int, stop: int) -> None:
    """An item is one output, for one index of the earlier axes. Vectors run along the later ones."""
    (inputs, outputs), size = matrix[3:], lanes(out)
    outer, output = divmod(start, outputs)
    for item in range(start, stop):
        rows, j = advance(source, outer * inputs * inner), 0
        while j + size <= inner:
            store(out, item * inner + j, combine(matrix, output, advance(rows, j), inner, None))
            j += size
        if j < inner:
            store(out, item * inner + j, combine(matrix, output, advance(rows, j), inner, inner - j), inner - j)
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
            for i in range(count):
                prefetch(out, (row + i) * outputs + first + 4 * size)
            for i in range(width):
                store(after, i * size, combine(matrix, first + i, before, size, None))
            transpose(after, size, advance(out, row * outputs + first), outputs, width, count, spare)


@njit
def two_axes(
    source: Pointer,
    out: Pointer,
    y: Value,
    x: Value,
    sizes: Value,
    middle: Pointer,
    scratch: Value,
    start: int,
    stop: int,
) -> None:
    """Resample along both axes, a band of output rows at a time, so that the intermediate result stays in the cache."""
    rows, band, inner = sizes
    length = x[3] * inner
    for item in range(start, stop):
        first, last = item * band, min((item + 1) * band, rows)
        halfway = advance(middle, -first * length)
        outer_axis(source, halfway, y, length, first, last)
        if inner == 1:
            last_axis(halfway, out, x, rows, scratch, item, item + 1)
        else:
            outer_axis(halfway, out, x, inner, first * x[4], last * x[4])


@njit
def long_rows(source: Pointer, out: Pointer, matrix: Value, start: int, stop: int) -> None:
    """An item is one element of the output, for rows that are too few or too long to transpose."""
    starts, sources, weights, inputs, outputs = matrix
    row, output = divmod(start, outputs)
    for item in range(start, stop):
        total = like(out, 0)
        for entry in range(starts[output], starts[output + 1]):
            total += source[row * inputs + sources[entry]] * weights[entry]
        out[item] = total
        row, output = (row, output + 1) if output + 1 < outputs else (row + 1, 0)


@njit
def select(source: Pointer, out: Pointer, y: Value, x: Value, run: Value, start: int, stop: int) -> None:
    """Resample along two axes where each output copies one input.

    An item is a plane. The outputs in the range `run` have consecutive sources.
    """
    (lines, height, rows), (sources, width, columns), (left, right) = (y[1], y[3], y[4]), (x[1], x[3], x[4]), run
    for plane in range(start, stop):
        for i in range(rows):
            line, target = (
                advance(source, (plane * height + lines[i]) * width),
                advance(out, (plane * rows + i) * columns),
            )
            if i and lines[i] == lines[i - 1]:
                copy_row(advance(target, -columns), target, columns)
                continue
            j = 0
            while j < columns:
                if j == left:
                    copy_row(advance(line, sources[j]), advance(target, j), right - left)
                    j = right
                else:
                    target[j] = line[sources[j]]
                    j += 1
