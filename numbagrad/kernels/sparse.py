"""Products of a sparse matrix, held by rows, with dense ones.

Rows are (starts, columns, order). Entry k, which lies between its row's start and the next, has the value `order[k]`,
or k if there is no order. `compress` has checked every index.
"""

from numbagrad.codegen.simd import fma, lanes, load, prefetch, splat, store, sum_lanes
from numbagrad.runtime.jit.dialect import Pointer, Value, advance, failure, inline, like, njit

AHEAD = 8  # entries. The dense rows that they lead to are asked for early


@njit
def compress(
    rows: Pointer, columns: Pointer, sizes: Value, starts: Pointer, out: Pointer, order: Pointer, start: int, stop: int
) -> int:
    """A stable counting sort by row. `starts` has two spare elements, and `out` has `AHEAD`."""
    count, height, width = sizes
    for i in range(height + 2):
        starts[i] = 0
    for k in range(count):
        if not (0 <= rows[k] < height and 0 <= columns[k] < width):
            return failure(k)
        starts[rows[k] + 2] += 1
    for i in range(height):
        starts[i + 2] += starts[i + 1]
    for k in range(count):
        place = starts[rows[k] + 1]
        starts[rows[k] + 1], out[place], order[place] = place + 1, columns[k], k
    for k in range(AHEAD):
        out[count + k] = 0
    return 0


@inline
def place_of(order: Pointer, k: int) -> int:
    if order is None:
        return k
    return int(order[k])


@inline
def one_vector(rows: Value, values: Pointer, dense: Value, row: int, j: int, width: int) -> Value:
    (starts, columns, order), (matrix, stride) = rows, dense
    total = splat(values, 0)
    for k in range(starts[row], starts[row + 1]):
        prefetch(matrix, columns[k + AHEAD] * stride + j)
        total = fma(load(matrix, columns[k] * stride + j, width - j), values[place_of(order, k)], total)
    return total


@inline
def four_vectors(rows: Value, values: Pointer, dense: Value, row: int, j: int, target: Pointer) -> None:
    (starts, columns, order), (matrix, stride), size = rows, dense, lanes(values)
    a = b = c = d = splat(values, 0)
    for k in range(starts[row], starts[row + 1]):
        source, value = advance(matrix, columns[k] * stride + j), values[place_of(order, k)]
        for part in range(4):
            prefetch(matrix, columns[k + AHEAD] * stride + j + part * size)
        a, b = fma(load(source, 0), value, a), fma(load(source, size), value, b)
        c, d = fma(load(source, 2 * size), value, c), fma(load(source, 3 * size), value, d)
    store(target, j, a)
    store(target, j + size, b)
    store(target, j + 2 * size, c)
    store(target, j + 3 * size, d)


@njit
def times_matrix(rows: Value, values: Pointer, dense: Value, out: Pointer, width: int, start: int, stop: int) -> None:
    """`dense` is a pointer and the stride of its rows. An item is a row, whose sums stay in registers."""
    size = lanes(out)
    wide = width - width % (4 * size)
    for row in range(start, stop):
        target = advance(out, row * width)
        for j in range(0, wide, 4 * size):
            four_vectors(rows, values, dense, row, j, target)
        for j in range(wide, width, size):
            store(target, j, one_vector(rows, values, dense, row, j, width), width - j)


@njit
def times_vector(rows: Value, values: Pointer, dense: Value, out: Pointer, width: int, start: int, stop: int) -> None:
    (starts, columns, order), (vector, stride) = rows, dense
    for row in range(start, stop):
        total = like(out, 0)
        for k in range(starts[row], starts[row + 1]):
            total += values[place_of(order, k)] * vector[columns[k] * stride]
        out[row] = total


@njit
def sampled(rows: Value, left: Value, right: Value, out: Pointer, width: int, start: int, stop: int) -> None:
    """For each entry, its row of `left` times its column's row of `right`. An item is a row."""
    (starts, columns, order), size = rows, lanes(out)
    for row in range(start, stop):
        a = advance(left[0], row * left[1])
        for k in range(starts[row], starts[row + 1]):
            b, total = advance(right[0], columns[k] * right[1]), splat(out, 0)
            for j in range(0, width, size):
                prefetch(right[0], columns[k + AHEAD] * right[1] + j)
                total = fma(load(a, j, width - j), load(b, j, width - j), total)
            out[place_of(order, k)] = sum_lanes(total)
