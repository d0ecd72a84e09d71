"""Binomial draws, one at a time."""

import math

import numpy as np

from numbagrad.codegen.simd import formula
from numbagrad.ir.expr import libm
from numbagrad.kernels.random.mersenne_twister import next_double
from numbagrad.runtime.jit.dialect import Pointer, njit

_log_gamma = formula(lambda x: libm("lgamma", x))


@njit
def _by_waiting(state: Pointer, trials: float, p: float) -> float:
    """Count the geometric waits that fit in the trials."""
    successes, used = -1.0, 0.0
    while used <= trials:
        successes, used = successes + 1, used + np.ceil(math.log(next_double(state)) / math.log1p(-p))
    return successes


@njit
def _log_mass(k: float, trials: float, p: float) -> float:
    """The log of the binomial probability of k successes, up to a term that does not depend on k."""
    return k * math.log(p / (1 - p)) - _log_gamma(k + 1) - _log_gamma(trials - k + 1)


@njit
def _by_rejection(state: Pointer, trials: float, p: float) -> float:
    """Hormann's transformed rejection with a squeeze (1993), for a mean of 10 or more."""
    spread = math.sqrt(trials * p * (1 - p))
    b = 1.15 + 2.53 * spread
    a, hat, squeeze = 0.0248 * b + 0.01 * p - 0.0873, (2.83 + 5.1 / b) * spread, 0.92 - 4.2 / b
    while True:
        u, v = next_double(state) - 0.5, next_double(state)
        margin = 0.5 - abs(u)
        k = np.floor((2 * a / margin + b) * u + trials * p + 0.5)
        if k < 0 or k > trials:
            continue
        if margin >= 0.07 and v <= squeeze:
            return k
        peak = _log_mass(np.floor((trials + 1) * p), trials, p)
        if math.log(v * hat / (a / (margin * margin) + b)) <= _log_mass(k, trials, p) - peak:
            return k


@njit
def binomials(state: Pointer, out: Pointer, trials: Pointer, probs: Pointer, count: int, start: int, stop: int) -> None:
    for i in range(count):
        n, p = trials[i], probs[i]
        if n <= 0 or p <= 0:
            out[i] = 0
        elif p >= 1:
            out[i] = n
        elif not n + p < math.inf:
            out[i] = math.nan
        else:
            rarer = min(p, 1 - p)
            k = _by_rejection(state, n, rarer) if n * rarer >= 10 else _by_waiting(state, n, rarer)
            out[i] = k if p <= 0.5 else n - k
