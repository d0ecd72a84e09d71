"""The Mersenne Twister, MT19937, a vector at a time.

A state is int32s: the 624 words, room for one more vector, and the fields below. `ops.random.generator` agrees on this.
A state can be overwritten like any tensor, so its position is checked whenever it is read.
"""

import numpy as np

from numbagrad.codegen.simd import formula, lanes, load, store
from numbagrad.ir.expr import Expr
from numbagrad.runtime.jit.dialect import Pointer, address, advance, inline, njit, words

WORDS, LAG = 624, 397
SEED, SPARE, HAS_SPARE, POSITION = 640, 642, 644, 645  # the first two are 64 bits wide


def _shifted(x: Expr, count: int) -> Expr:
    """A right shift that brings in zeros."""
    return (x >> count) & (2 ** (32 - count) - 1)


@formula
def _successor(word: Expr, following: Expr, far: Expr) -> Expr:
    joined = (word & -(2**31)) | (following & (2**31 - 1))
    return far ^ _shifted(joined, 1) ^ (-(following & 1) & (0x9908B0DF - 2**32))


@formula
def _tempered(x: Expr) -> Expr:
    x = x ^ _shifted(x, 11)
    x = x ^ ((x << 7) & (0x9D2C5680 - 2**32))
    x = x ^ ((x << 15) & (0xEFC60000 - 2**32))
    return x ^ _shifted(x, 18)


@njit
def _twist(state: Pointer) -> None:
    # The first new vector is also stored past the end, for the loads that wrap round.
    store(state, WORDS, _successor(load(state, 0), load(state, 1), load(state, LAG)))
    for i in range(0, WORDS, lanes(state)):
        far = i + LAG if i + LAG < WORDS else i + LAG - WORDS
        store(state, i, _successor(load(state, i), load(state, i + 1), load(state, far)))


@inline
def _position(state: Pointer) -> int:
    position: int = np.int64(state[POSITION])  # type: ignore[assignment]
    if 0 <= position < WORDS:
        return position
    _twist(state)
    return 0


@njit
def next_word(state: Pointer) -> int:
    position = _position(state)
    state[POSITION] = position + 1
    return int(_tempered(state[position]) & 0xFFFFFFFF)


@njit
def next_double(state: Pointer) -> float:
    """Uniform on [0, 1)."""
    high = next_word(state) & (2**21 - 1)
    return (high * 2**32 + next_word(state)) * 2.0**-53


@njit
def fill(state: Pointer, out: Pointer, count: int, start: int, stop: int) -> None:
    """The next `count` words."""
    done, width = 0, lanes(state)
    while done < count:
        position = _position(state)
        length = min(WORDS - position, count - done)
        whole = length - length % width
        for i in range(0, whole, width):
            store(out, done + i, _tempered(load(state, position + i)))
        store(out, done + whole, _tempered(load(state, position + whole)), length - whole)
        state[POSITION] = position + length
        done += length


@njit
def seed(state: Pointer, value: int, start: int, stop: int) -> None:
    word = value & 0xFFFFFFFF
    for i in range(WORDS):
        state[i] = word
        word = (1812433253 * (word ^ (word >> 30)) + i + 1) & 0xFFFFFFFF
    words(address(advance(state, SEED)))[0] = value
    state[HAS_SPARE], state[POSITION] = 0, WORDS
