"""Draws that go one at a time, or that are worth converting while their random words are still in the cache."""

import math

import numpy as np

from numbagrad.codegen.simd import fma, formula, lanes, load, store
from numbagrad.ir.expr import libm
from numbagrad.ir.math.trigonometry import cospi, sinpi
from numbagrad.ir.math.variates import radius, unit
from numbagrad.kernels.random.mersenne_twister import HAS_SPARE, SPARE, fill, next_double, next_word
from numbagrad.runtime.jit.dialect import Pointer, address, advance, doubles, failure, like, njit, unsigned_range, words

_HALF = 8  # half the length of a block of normals
_cosine_part = formula(lambda first, second: radius(first) * cospi(2 * unit(second)))
_sine_part = formula(lambda first, second: radius(first) * sinpi(2 * unit(second)))
_log_gamma = formula(lambda x: libm("lgamma", x))


@njit
def next_normal(state: Pointer) -> float:
    """Box-Muller gives two numbers. The state keeps the second for the next call."""
    spare = doubles(address(advance(state, SPARE)))
    if state[HAS_SPARE]:
        state[HAS_SPARE] = 0
        return float(spare[0])
    angle = 2 * math.pi * next_double(state)
    length = math.sqrt(-2 * math.log(1 - next_double(state)))
    spare[0], state[HAS_SPARE] = length * math.sin(angle), 1
    return length * math.cos(angle)


@njit
def normals(state: Pointer, out: Pointer, count: int, start: int, stop: int) -> None:
    for i in range(count):
        out[i] = next_normal(state)


@njit
def box_muller(
    out: Pointer, bits: Pointer, mean: float, std: float, ins: Pointer, outs: Pointer, batch: int, start: int, stop: int
) -> None:
    """An item is a block, whose two halves pair up. A batch of them is parted into halves, to fill whole vectors."""
    centre, scale, apart = like(out, mean), like(out, std), batch * _HALF
    for first in range(start, stop, batch):
        blocks = min(batch, stop - first)
        for half in range(2 * blocks):
            for i in range(0, _HALF, lanes(out)):
                words_in = load(bits, (2 * first + half) * _HALF + i, _HALF)
                store(ins, (half & 1) * apart + (half >> 1) * _HALF + i, words_in, _HALF)
        for i in range(0, blocks * _HALF, lanes(out)):
            a, b = load(ins, i), load(ins, apart + i)
            store(outs, i, fma(_cosine_part(a, b), scale, centre))
            store(outs, apart + i, fma(_sine_part(a, b), scale, centre))
        for half in range(2 * blocks):
            for i in range(0, _HALF, lanes(out)):
                normals_out = load(outs, (half & 1) * apart + (half >> 1) * _HALF + i, _HALF)
                store(out, (2 * first + half) * _HALF + i, normals_out, _HALF)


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
def permutation(out: Pointer, bits: Pointer, count: int, start: int, stop: int) -> None:
    """Fisher and Yates's shuffle, with a word for each element but the last."""
    for i in range(count):
        out[i] = i
    for i in range(count - 1):
        other = i + np.int64(np.uint32(bits[i]) % np.uint32(count - i))
        out[i], out[other] = out[other], out[i]


@njit
def long_permutation(out: Pointer, state: Pointer, count: int, start: int, stop: int) -> None:
    """A random permutation from 64-bit draws, for lengths at which 32-bit draws would be visibly biased."""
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
    """Draw one Poisson variate for each rate. Fails with the index of the first rate that is negative or NaN."""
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
        # The binary searches advance together, so that none waits for its own loads.
        low, high, length = max(start, row * draws), min(stop, (row + 1) * draws), width
        for draw in unsigned_range(low, high):
            out[draw] = 0
        while length > 1:
            half = length >> 1
            for draw in unsigned_range(low, high):
                out[draw] += half & -np.int64(cdf[out[draw] + half - 1] < uniforms[draw])
            length -= half
    return 0
