"""Triangular solves: substitution within small blocks of rows, and matrix products between the blocks."""

from numbagrad.codegen.simd import fma, lanes, load, store
from numbagrad.kernels.gemm.batched import gemm
from numbagrad.runtime.jit.dialect import Pointer, Value, advance, ceil_div, inline, njit, word

BLOCK = 24


@inline
def copy_row(source: Pointer, target: Pointer, length: int, padded: int, factor: float) -> None:
    """Copy a row times `factor`. Its last vector is filled with zeros, up to the length `padded`."""
    if padded == 1:  # a masked store could not be forwarded to the next load
        target[0] = source[0] * factor
        return
    for j in range(0, length, lanes(source)):
        store(target, j, load(source, j, length - j) * factor, padded - j)


@inline
def substitute(a: Value, x: Pointer, width: int, low: int, high: int, upper: int, unit: int) -> None:
    matrix, row, column = a
    for turn in range(high - low):
        i = high - 1 - turn if upper else low + turn
        first, divisor = i + 1 if upper else low, -matrix[i * (row + column)]
        if width == 1:  # a masked store could not be forwarded to the next row's load
            single = x[i]
            for p in range(first, first + turn):
                single = fma(matrix[i * row + p * column], x[p], single)
            x[i] = -single if unit else single / divisor
            continue
        for j in range(0, width, lanes(x)):
            total = load(x, i * width + j)
            for p in range(first, first + turn):
                total = fma(load(x, p * width + j), matrix[i * row + p * column], total)
            store(x, i * width + j, -total if unit else total / divisor)


@njit
def add_product(work: Value, a: Value, x: Pointer, width: int, rows: Value, known: Value) -> None:
    """x[rows] += a[rows, known] @ x[known], for two ranges."""
    (routine, packing), (matrix, row, column), m, k = work, a, rows[1] - rows[0], known[1] - known[0]
    corner, source = advance(matrix, rows[0] * row + known[0] * column), advance(x, known[0] * width)
    target = (advance(x, rows[0] * width), width)
    if width == 1 and row == 1:  # transposed, so that vectors run along the columns of A
        gemm(routine, 1, m, k, (source, 0, 1), (corner, column, 1), target, target, packing)
    else:
        gemm(routine, m, width, k, (corner, row, column), (source, width, 1), target, target, packing)


@njit
def solve_panel(work: Value, a: Value, x: Pointer, n: int, width: int, upper: int, unit: int) -> None:
    """Overwrite -B with the solution of A @ X = B. Its rows are one element or whole vectors.

    Starting from -B lets every product add. Each block takes one deep product, unless a single column would then read
    A across its contiguous axis.
    """
    by_rows = a[1] >= a[2] or width > 1
    for done in range(0, n, BLOCK):
        low, high = (max(n - done - BLOCK, 0), n - done) if upper else (done, min(done + BLOCK, n))
        if by_rows and done:
            add_product(work, a, x, width, (low, high), (high, n) if upper else (word(0), low))
        substitute(a, x, width, low, high, upper, unit)
        if not by_rows and done + BLOCK < n:
            add_product(work, a, x, width, (word(0), low) if upper else (high, n), (low, high))


@njit
def solve(job: Value, a: Value, b: Value, order: Value, out: Pointer, start: int, stop: int) -> None:
    """An item is a panel of the columns of one matrix, which is solved in scratch memory.

    `a` has the strides of each of two triangles. Those from `job.first` to `job.last` are used: 0 is lower, 1 upper.
    """
    x, n, columns, panel = job.x, job.n, job.columns, job.panel
    for item in range(start, stop):
        matrix, index = divmod(item, ceil_div(columns, panel))
        left, count = index * panel, min(panel, columns - index * panel)
        width = ceil_div(count, lanes(x)) * lanes(x) if count > 1 else count
        source, target = advance(b[0], matrix * b[1] + left), advance(out, matrix * n * columns + left)
        rows, triangles = advance(order[0], matrix * order[1]), advance(a[0], matrix * a[1])
        # Each solve negates, so two of them need no other change of sign.
        sign = -1.0 if job.first == job.last else 1.0
        for i in range(n):
            copy_row(advance(source, (rows[i] if job.picks else i) * b[2]), advance(x, i * width), count, width, sign)
        for upper in range(job.first, job.last + 1):
            solve_panel(job.work, (triangles, a[2][upper], a[3][upper]), x, n, width, upper, job.unit[upper])
        for i in range(n):
            copy_row(
                advance(x, i * width), advance(target, (rows[i] if job.places else i) * columns), count, count, 1.0
            )
