"""Stockham's passes, which need no reordering. Each reads one buffer and writes the other.

A buffer is a pair of pointers, to the real and the imaginary parts, which alternate a vector at a time. Swapping the
two in both buffers gives the inverse transform. `roots` are pairs too: those of exp(-2 pi i k / n).
"""

import math
from collections.abc import Callable

from numbagrad.codegen.simd import fma, lanes, load, splat, store
from numbagrad.runtime.jit.dialect import Pointer, Value, inline, njit

_HALF_ROOT_3 = math.sqrt(3) / 2
_COS_1, _COS_2, _SIN_1, _SIN_2 = (f(0.4 * math.pi * k) for f in (math.cos, math.sin) for k in (1, 2))


@inline
def get(buffer: Value, i: int) -> Value:
    at = 2 * i * lanes(buffer[0])
    return load(buffer[0], at), load(buffer[1], at)


@inline
def put(buffer: Value, i: int, z: Value) -> None:
    at = 2 * i * lanes(buffer[0])
    store(buffer[0], at, z[0])
    store(buffer[1], at, z[1])


@inline
def root(roots: Pointer, k: int, scale: float) -> Value:
    return splat(roots, roots[2 * k] * scale), splat(roots, roots[2 * k + 1] * scale)


@inline
def plus(z: Value, w: Value) -> Value:
    return z[0] + w[0], z[1] + w[1]


@inline
def minus(z: Value, w: Value) -> Value:
    return z[0] - w[0], z[1] - w[1]


@inline
def times(z: Value, w: Value) -> Value:
    return fma(z[0], w[0], -(z[1] * w[1])), fma(z[0], w[1], z[1] * w[0])


@inline
def scaled(z: Value, factor: float) -> Value:
    return z[0] * factor, z[1] * factor


@inline
def _add_scaled(z: Value, factor: float, w: Value) -> Value:
    return fma(w[0], factor, z[0]), fma(w[1], factor, z[1])


@inline
def turned(z: Value) -> Value:
    """-i z"""
    return z[1], -z[0]


@inline
def _two(x: Value, at: int, gap: int) -> Value:
    a, b = get(x, at), get(x, at + gap)
    return plus(a, b), minus(a, b)


@inline
def _three(x: Value, at: int, gap: int) -> Value:
    a, (total, difference) = get(x, at), _two(x, at + gap, gap)
    even, odd = _add_scaled(a, -0.5, total), turned(difference)
    return plus(a, total), _add_scaled(even, _HALF_ROOT_3, odd), _add_scaled(even, -_HALF_ROOT_3, odd)


@inline
def _four(x: Value, at: int, gap: int) -> Value:
    (a, b), (c, d) = _two(x, at, 2 * gap), _two(x, at + gap, 2 * gap)
    return plus(a, c), plus(b, turned(d)), minus(a, c), minus(b, turned(d))


@inline
def _five(x: Value, at: int, gap: int) -> Value:
    a, (b, c), (d, e) = get(x, at), _two(x, at + gap, 3 * gap), _two(x, at + 2 * gap, gap)
    near, far = _add_scaled(_add_scaled(a, _COS_1, b), _COS_2, d), _add_scaled(_add_scaled(a, _COS_2, b), _COS_1, d)
    first, second = (
        turned(_add_scaled(scaled(c, _SIN_1), _SIN_2, e)),
        turned(_add_scaled(scaled(c, _SIN_2), -_SIN_1, e)),
    )
    return plus(a, plus(b, d)), plus(near, first), plus(far, second), minus(far, second), minus(near, first)


def _pass_of(butterfly: Callable[..., Value], radix: int) -> Callable[..., None]:
    @inline
    def one_pass(x: Value, y: Value, roots: Pointer, step: int, groups: int, stride: int, scale: float) -> None:
        for j in range(groups):
            k, to = j * stride * step, radix * j * stride
            first, second = root(roots, k, scale), root(roots, 2 * k * (radix > 2), scale)
            third, fourth = root(roots, 3 * k * (radix > 3), scale), root(roots, 4 * k * (radix > 4), scale)
            for q in range(stride):
                z = butterfly(x, j * stride + q, groups * stride)
                put(y, to + q, scaled(z[0], scale))
                put(y, to + q + stride, times(z[1], first))
                if radix > 2:
                    put(y, to + q + 2 * stride, times(z[2 % radix], second))
                if radix > 3:
                    put(y, to + q + 3 * stride, times(z[3 % radix], third))
                if radix > 4:
                    put(y, to + q + 4 * stride, times(z[4 % radix], fourth))

    return one_pass


_by_two, _by_three, _by_four, _by_five = map(_pass_of, (_two, _three, _four, _five), (2, 3, 4, 5))


@inline
def _by_any(radix: int, x: Value, y: Value, roots: Pointer, step: int, groups: int, stride: int, scale: float) -> None:
    gap = groups * stride
    for j in range(groups):
        for k in range(radix):
            twiddle = root(roots, j * k * stride * step, scale)
            for q in range(stride):
                total, power = get(x, j * stride + q), 0
                for r in range(1, radix):
                    power += k if power + k < radix else k - radix
                    total = plus(total, times(get(x, j * stride + q + r * gap), root(roots, power * gap * step, 1.0)))
                put(y, (radix * j + k) * stride + q, times(total, twiddle))


@njit
def transform(x: Value, y: Value, roots: Pointer, step: int, n: int, scale: float) -> bool:
    """Transform `n` points, with every `step`th root. Returns whether the result is in `y`, and not in `x`."""
    stride, is_moved = 1, False
    while n > 1:
        radix = 4 if n % 4 == 0 else 2
        while n % radix:
            radix += 1
        n //= radix
        if radix == 4:
            _by_four(x, y, roots, step, n, stride, scale)
        elif radix == 2:
            _by_two(x, y, roots, step, n, stride, scale)
        elif radix == 3:
            _by_three(x, y, roots, step, n, stride, scale)
        elif radix == 5:
            _by_five(x, y, roots, step, n, stride, scale)
        else:
            _by_any(radix, x, y, roots, step, n, stride, scale)
        x, y, stride, scale, is_moved = y, x, stride * radix, 1.0, not is_moved
    return is_moved
