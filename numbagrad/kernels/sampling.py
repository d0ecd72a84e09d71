"""Draws that go one at a time, or that are worth converting while their random words are still in the cache."""

import math

import numpy as np

from numbagrad.kernels.expr import libm
from numbagrad.kernels.simd import formula
from numbagrad.kernels.twister import HAS_SPARE, SPARE, fill, next_double, next_word
from numbagrad.runtime.jit import Pointer, address, advance, doubles, failure, like, njit, unsigned_range, words

_log_gamma = formula(lambda x: libm("lgamma", x))


@njit
def next_normal(state: Pointer) -> float:
    """Box-Muller gives two numbers. The state keeps the second for the next call."""
    spare = doubles(address(advance(state, SPARE)))
    if state[HAS_SPARE]:
        state[HAS_SPARE] = 0
        return float(spare[0])
    angle = 2 * math.pi * next_double(state)
    radius = math.sqrt(-2 * math.log1p(-next_double(state)))
    spare[0], state[HAS_SPARE] = radius * math.sin(angle), 1
    return radius * math.cos(angle)


@njit
def normals(state: Pointer, out: Pointer, count: int, start: int, stop: int) -> None:
    for i in range(count):
        out[i] = next_normal(state)


@njit
def coin_flips(state: Pointer, out: Pointer, count: int, p: float, scratch: Pointer, block: int, *_: int) -> None:
    """Whether each float64 uniform is below p, decided on its 53 bits."""
    limit, pairs = np.int64(np.ceil(p * 2.0**53)), words(address(scratch))
    for first in range(0, count, block):
        length, flips = min(block, count - first), advance(out, first)
        fill(state, scratch, 2 * length, 0, 1)
        for i in unsigned_range(0, length):
            flips[i] = ((pairs[i] & (2**21 - 1)) << 32 | (pairs[i] >> 32) & 0xFFFFFFFF) < limit


@njit
def permutation(state: Pointer, out: Pointer, count: int, start: int, stop: int) -> None:
    if count < (2**32 - 1) // 20:
        for i in range(count):
            out[i] = i
        for i in range(count - 1):
            other = i + np.int64(np.uint32(next_word(state)) % np.uint32(count - i))
            out[i], out[other] = out[other], out[i]
    else:  # 32 bits would be visibly biased
        for i in range(count):
            high = next_word(state) << 32
            other = np.int64(np.uint64(high | next_word(state)) % np.uint64(i + 1))
            out[i] = out[other]
            out[other] = i


@njit
def _next_gamma(state: Pointer, shape: float) -> float:
    """Marsaglia and Tsang's method. A shape below 1 is raised by 1, and the draw scaled down to make up for it."""
    scale = 1.0
    if not shape > 0:
        return 0.0
    if shape < 1:
        scale, shape = math.exp(math.log(1 - next_double(state)) / shape), shape + 1
    d = shape - 1 / 3
    while True:
        z = next_normal(state)
        root = 1 + z / math.sqrt(9 * d)
        if root > 0:
            cube, u = root * root * root, 1 - next_double(state)
            if u < 1 - 0.0331 * (z * z) * (z * z) or not math.log(u) >= z * z / 2 + d * (1 - cube + math.log(cube)):
                return scale * d * cube


@njit
def gammas(state: Pointer, out: Pointer, shapes: Pointer, count: int, start: int, stop: int) -> None:
    for i in range(count):
        out[i] = _next_gamma(state, shapes[i])


@njit
def _next_poisson(state: Pointer, rate: float) -> float:
    """Knuth's product of uniforms for a small rate, and Hörmann's transformed rejection for a large one."""
    if rate == 0 or rate == math.inf:
        return rate
    if rate < 10:
        k, product, limit = 0.0, next_double(state), math.exp(-rate)
        while product > limit:
            k, product = k + 1, product * next_double(state)
        return k
    b = 0.931 + 2.53 * math.sqrt(rate)
    a, hat, squeeze = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2)
    while True:
        u, v = next_double(state) - 0.5, next_double(state)
        margin = 0.5 - abs(u)
        k = np.floor((2 * a / margin + b) * u + rate + 0.43)
        if margin >= 0.07 and v <= squeeze:
            return k
        if k < 0 or (margin < 0.013 and v > margin):
            continue
        if math.log(v * hat / (a / (margin * margin) + b)) <= k * math.log(rate) - rate - _log_gamma(k + 1):
            return k


@njit
def poissons(state: Pointer, out: Pointer, rates: Pointer, count: int, start: int, stop: int) -> int:
    for i in range(count):
        if not rates[i] >= 0:
            return failure(i)
        out[i] = _next_poisson(state, rates[i])
    return 0


@njit
def winners(out: Pointer, scores: Pointer, width: int, start: int, stop: int) -> int:
    """Where each row has its first largest score, which must be positive."""
    for row in range(start, stop):
        values, best = advance(scores, row * width), like(scores, 0)
        for i in range(width):
            if values[i] > best:
                out[row], best = i, values[i]
        if best == 0:
            return failure(row)
    return 0


@njit
def categories(
    out: Pointer, uniforms: Pointer, weights: Pointer, cdf: Pointer, width: int, draws: int, start: int, stop: int
) -> int:
    """Invert each row's cumulative distribution at its uniforms. An item is one draw."""
    for row in range(start // draws, (stop - 1) // draws + 1):
        total = like(weights, 0)
        for i in range(width):
            total += weights[row * width + i]
            cdf[i] = total
        if not 0 < total < math.inf:
            return failure(row)
        for i in unsigned_range(0, width):
            cdf[i] /= total
        for draw in range(max(start, row * draws), min(stop, (row + 1) * draws)):
            first, length = 0, width
            while length > 1:
                half = length >> 1
                first += half * (cdf[first + half - 1] < uniforms[draw])
                length -= half
            out[draw] = first
    return 0
