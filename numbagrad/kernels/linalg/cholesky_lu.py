"""The Cholesky and LU factorisations, one panel of columns after another.

A matrix is worked on as a stack of panels, each `n` contiguous rows of `width`, which products read with no packing.
What has not been factored yet is kept negated, so that every product adds. At each step, a kernel for the diagonal
factors one panel, and then a kernel whose items are the other panels brings them up to date.
"""

from numbagrad.codegen.simd import fma, lane_numbers, lanes, load, splat, sqrt, store, where
from numbagrad.kernels.gemm.batched import gemm
from numbagrad.kernels.linalg.triangular import copy_row, solve_panel
from numbagrad.runtime.jit.dialect import Pointer, Value, advance, failure, inline, njit, word


@inline
def panel_of(stack: Value, matrix: int, index: int) -> Pointer:
    return advance(stack.panels, (matrix * stack.count + index) * stack.n * stack.width)


@njit
def split(stack: Value, a: Value, triangle: int, start: int, stop: int) -> None:
    """Fill panels with -A, or with its upper triangle."""
    n, width = stack.n, stack.width
    for item in range(start, stop):
        matrix, index = divmod(item, stack.count)
        x, left = panel_of(stack, matrix, index), index * width
        source = advance(a[0], matrix * a[1] + left * a[3])
        for i in range(0, n * width, lanes(x)):
            store(x, i, splat(x, 0))
        for i in range(min(n, left + width) if triangle else n):
            for j in range(max(i - left, 0) if triangle else 0, min(width, n - left)):
                x[i * width + j] = -source[i * a[2] + j * a[3]]


@njit
def join(stack: Value, out: Pointer, start: int, stop: int) -> None:
    """Copy the panels into contiguous n by n matrices. An item is one panel of one matrix."""
    n, width = stack.n, stack.width
    for item in range(start, stop):
        matrix, index = divmod(item, stack.count)
        columns, target = min(width, n - index * width), advance(out, matrix * n * n + index * width)
        for i in range(n):
            copy_row(advance(panel_of(stack, matrix, index), i * width), advance(target, i * n), columns, columns, 1.0)


@inline
def subtract_earlier_rows(stack: Value, own: Pointer, x: Pointer, top: int) -> Pointer:
    """The block of panel `x` from row `top` on, less what the finished rows of the factor account for."""
    width, block = stack.width, advance(x, top * stack.width)
    if top:
        rows, target = min(width, stack.n - top), (block, width)
        gemm(stack.work[0], rows, width, top, (own, 1, width), (x, width, 1), target, target, stack.work[1])
    return block


@njit
def cholesky_diagonal(stack: Value, step: int, start: int, stop: int) -> int:
    """Factor the diagonal block of panel `step`. The factor is upper triangular, so vectors run along its rows."""
    width, top = stack.width, step * stack.width
    for matrix in range(start, stop):
        own = panel_of(stack, matrix, step)
        x = subtract_earlier_rows(stack, own, own, top)
        for i in range(min(width, stack.n - top)):
            pivot = x[i * width + i]
            for p in range(i):
                pivot = fma(x[p * width + i], x[p * width + i], pivot)
            if not pivot < 0 and not stack.failures[matrix]:
                stack.failures[matrix] = top + i + 1
                if stack.checked:
                    return failure(top + i + 1)
            for j in range(0, width, lanes(x)):
                total = load(x, i * width + j)
                for p in range(i if j + lanes(x) > i else 0):
                    total = fma(load(x, p * width + j), x[p * width + i], total)
                store(x, i * width + j, where(lane_numbers(x) >= i - j, total / -sqrt(-pivot), 0))
    return 0


@njit
def cholesky_update(stack: Value, step: int, start: int, stop: int) -> None:
    """Compute the factor's rows of block `step` in the later panels. An item is one such panel of one matrix."""
    width, top = stack.width, step * stack.width
    for item in range(start, stop):
        matrix, index = divmod(item, stack.count - step - 1)
        own = panel_of(stack, matrix, step)
        block = subtract_earlier_rows(stack, own, panel_of(stack, matrix, step + 1 + index), top)
        solve_panel(stack.work, (advance(own, top * width), word(1), width), block, width, width, word(0), word(0))


@inline
def swap_rows(x: Pointer, width: int, a: int, b: int) -> None:
    for j in range(0, width, lanes(x)):
        first, second = load(x, a * width + j), load(x, b * width + j)
        store(x, a * width + j, second)
        store(x, b * width + j, first)


@inline
def eliminate(x: Pointer, width: int, n: int, row: int, column: int) -> None:
    """Clear a column below its pivot, and leave the multipliers there."""
    first, pivot = column - column % lanes(x), x[row * width + column]
    lane, head = lane_numbers(x) - (column - first), load(x, row * width + first)
    for i in range(row + 1, n):
        factor, value = x[i * width + column] / pivot, load(x, i * width + first)
        store(x, i * width + first, where(lane > 0, fma(head, -factor, value), where(lane < 0, value, factor)))
        for j in range(first + lanes(x), width, lanes(x)):
            store(x, i * width + j, fma(load(x, row * width + j), -factor, load(x, i * width + j)))


@inline
def largest_below(column: Pointer, stride: int, row: int, n: int) -> int:
    """The first row from `row` on with the greatest magnitude."""
    best, largest = row, abs(column[row * stride])
    for i in range(row + 1, n):
        magnitude = abs(column[i * stride])
        best, largest = (i, magnitude) if magnitude > largest else (best, largest)
    return best


@njit
def lu_diagonal(stack: Value, step: int, swaps: Pointer, start: int, stop: int) -> int:
    """Row i changes places with row `swaps[i]`, which holds the largest pivot."""
    n, width, top = stack.n, stack.width, step * stack.width
    for matrix in range(start, stop):
        x = panel_of(stack, matrix, step)
        for i in range(top * width, n * width, lanes(x)):
            store(x, i, -load(x, i))
        for row in range(top, min(top + width, n)):
            best = largest_below(advance(x, row - top), width, row, n)
            swaps[matrix * n + row] = best
            swap_rows(x, width, row, best)
            if x[row * width + row - top] != 0:
                eliminate(x, width, n, row, row - top)
            elif stack.checked:
                return failure(row + 1)
    return 0


@njit
def lu_update(stack: Value, step: int, swaps: Pointer, start: int, stop: int) -> None:
    """Apply the row swaps and the elimination of panel `step` to the later panels. An item is one such panel."""
    n, width, top = stack.n, stack.width, step * stack.width
    for item in range(start, stop):
        matrix, index = divmod(item, stack.count - step - 1)
        x, own = panel_of(stack, matrix, step + 1 + index), advance(panel_of(stack, matrix, step), top * width)
        for row in range(top, top + width):
            swap_rows(x, width, row, swaps[matrix * n + row])
        block, rest = advance(x, top * width), (advance(x, (top + width) * width), width)
        solve_panel(stack.work, (own, width, word(1)), block, width, width, word(0), word(1))
        multipliers = (advance(own, width * width), width, 1)
        gemm(stack.work[0], n - top - width, width, width, multipliers, (block, width, 1), rest, rest, stack.work[1])


@njit
def lu_finish(stack: Value, swaps: Pointer, order: Pointer, signs: Pointer, start: int, stop: int) -> None:
    """Apply the later swaps to the earlier panels, and turn all of them into an order of rows and its sign."""
    n = stack.n
    for matrix in range(start, stop):
        rows, sign = advance(order, matrix * n), 1
        for i in range(n):
            rows[i] = i
        for i in range(n):
            other = swaps[matrix * n + i]
            if other != i:
                rows[i], rows[other], sign = rows[other], rows[i], -sign
                for index in range(i // stack.width):
                    swap_rows(panel_of(stack, matrix, index), stack.width, i, other)
        signs[matrix] = sign


@njit
def lu_tiny(lu: Pointer, n: int, checked: int, order: Pointer, signs: Pointer, start: int, stop: int) -> int:
    """The whole LU factorisation in one pass, for matrices whose rows would leave most of a vector empty."""
    for matrix in range(start, stop):
        x, rows, sign = advance(lu, matrix * n * n), advance(order, matrix * n), 1
        for i in range(n):
            rows[i] = i
        for row in range(n):
            best = largest_below(advance(x, row), n, row, n)
            pivot, sign = x[best * n + row], sign if best == row else -sign
            if pivot == 0 and checked:
                return failure(row + 1)
            rows[row], rows[best] = rows[best], rows[row]
            for j in range(n):
                x[row * n + j], x[best * n + j] = x[best * n + j], x[row * n + j]
            for i in range(row + 1, n if pivot != 0 else 0):
                x[i * n + row] = factor = x[i * n + row] / pivot
                for j in range(row + 1, n):
                    x[i * n + j] = fma(x[row * n + j], -factor, x[i * n + j])
        signs[matrix] = sign
    return 0
