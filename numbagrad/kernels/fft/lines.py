"""Transforms along the middle axis of (outer, n, inner). An item is a vector's worth of lines.

A real line of n points is transformed as n / 2 complex ones. No lane ever mixes with another.
"""

from typing import Any

from numbagrad.codegen import vectors
from numbagrad.codegen.simd import lanes, load, splat, store, transpose_block, transpose_square
from numbagrad.kernels.fft.passes import get, minus, plus, put, root, scaled, times, transform, turned
from numbagrad.runtime.jit.dialect import Pointer, Value, advance, ceil_div, inline, intrinsic, njit


def _shuffler(indices: Any) -> Any:
    def typer(typing: Any, a: Any, b: Any) -> Any:
        return a(a, b), lambda context, builder, _, args: vectors.shuffle(builder, args[0], args[1], indices(a.lanes))

    return intrinsic(typer)


_evens, _odds = _shuffler(lambda n: range(0, 2 * n, 2)), _shuffler(lambda n: range(1, 2 * n, 2))
_low_pairs = _shuffler(lambda n: [i // 2 + i % 2 * n for i in range(n)])
_high_pairs = _shuffler(lambda n: [(n + i) // 2 + i % 2 * n for i in range(n)])


@njit
def _read(x: Pointer, buffer: Pointer, points: int, width: int, inner: int, count: int) -> None:
    """Put `count` lines side by side. A point is `width` floats."""
    size, length = lanes(x), points * width
    if inner == 1:
        for start in range(0, length, size):
            j = max(min(start, length - size), 0)
            if count == size <= length:
                transpose_square(advance(x, j), length, advance(buffer, j * size), size)
            else:
                transpose_block(advance(x, j), length, advance(buffer, j * size), size, count, min(length, size))
    elif width == 1:
        for j in range(points):
            store(buffer, j * size, load(x, j * inner, count))
    else:
        for j in range(points):
            low, high = (
                load(x, 2 * j * inner, min(2 * count, size)),
                load(x, 2 * j * inner + size, max(2 * count - size, 0)),
            )
            put((buffer, advance(buffer, size)), j, (_evens(low, high), _odds(low, high)))


@njit
def _write(out: Pointer, buffer: Pointer, points: int, width: int, inner: int, count: int) -> None:
    """The reverse of `_read`. It may spoil the buffer."""
    size, length = lanes(out), points * width
    if inner == 1 and length < size:
        transpose_square(buffer, size, buffer, size)
        for line in range(count):
            store(out, line * length, load(buffer, line * size), length)
    elif inner == 1:
        for start in range(0, length, size):
            j = min(start, length - size)
            if count == size:
                transpose_square(advance(buffer, j * size), size, advance(out, j), length)
            else:
                transpose_block(advance(buffer, j * size), size, advance(out, j), length, size, count)
    elif width == 1:
        for j in range(points):
            store(out, j * inner, load(buffer, j * size), count)
    else:
        for j in range(points):
            real, imag = get((buffer, advance(buffer, size)), j)
            store(out, 2 * j * inner, _low_pairs(real, imag), min(2 * count, size))
            store(out, 2 * j * inner + size, _high_pairs(real, imag), max(2 * count - size, 0))


@inline
def _conjugate(z: Value) -> Value:
    return z[0], -z[1]


@njit
def _untangle(z: Value, roots: Pointer, half: int, weight: float, is_inverse: bool) -> None:
    """Between the transform of the even points plus i times the odd ones, and the real line's own, in place."""
    first, zero = get(z, 0), splat(roots, 0)
    if is_inverse:
        last = get(z, half)[0]
        put(z, 0, (first[0] + last, first[0] - last))
    else:
        put(z, 0, (first[0] + first[1], zero))
        put(z, half, (first[0] - first[1], zero))
    for k in range(1, half // 2 + 1):
        a, b, w = get(z, k), _conjugate(get(z, half - k)), root(roots, k, weight)
        even, odd = scaled(plus(a, b), weight), turned(times(minus(a, b), (-w[0], w[1]) if is_inverse else w))
        put(z, half - k, _conjugate(minus(even, odd)))
        put(z, k, plus(even, odd))


@inline
def _buffer(memory: Pointer, is_swapped: bool) -> Value:
    other = advance(memory, lanes(memory))
    return (other, memory) if is_swapped else (memory, other)


@njit
def transform_lines(x: Pointer, out: Pointer, roots: Pointer, job: Value, start: int, stop: int) -> None:
    size, inner, is_inverse = lanes(x), job.inner, job.is_inverse != 0
    is_real = job.source[1] == 1 or job.target[1] == 1
    n, step = (job.n // 2, 2) if is_real else (job.n, 1)
    for item in range(start, stop):
        if inner == 1:
            outer, column, count = item * size, 0, min(size, job.outer - item * size)
        else:
            outer, column = divmod(item, ceil_div(inner, size))
            column, count = column * size, min(size, inner - column * size)
        a, b = job.first, job.second
        points, width = job.source
        _read(advance(x, (outer * points * inner + column) * width), a, points, width, inner, count)
        if is_real and is_inverse:
            _untangle(_buffer(a, False), roots, n, job.weight, True)
        if transform(_buffer(a, is_inverse), _buffer(b, is_inverse), roots, step, n, job.scale):
            a = b
        if is_real and not is_inverse:
            _untangle(_buffer(a, False), roots, n, 0.5 * job.weight, False)
        points, width = job.target
        _write(advance(out, (outer * points * inner + column) * width), a, points, width, inner, count)
