"""Draws that go one at a time, or that are worth converting while their random words are still in the cache."""

import math

import numpy as np

from numbagrad.kernels.twister import HAS_SPARE, SPARE, fill, next_double, next_word
from numbagrad.runtime.jit import Pointer, address, advance, doubles, njit, unsigned_range, words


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
