"""Connectionist temporal classification (Graves et al., 2006), in float64 logarithms.

A target of n labels has 2n + 1 states: the odd ones are its labels, and the even ones blanks.
"""

import math

from numbagrad.runtime.jit.dialect import Pointer, advance, failure, njit

_NEGLIGIBLE = 40.0  # a probability this many nats below another does not change their sum


@njit
def _label(target: Pointer, state: int, blank: int) -> int:
    return target[state >> 1] if state & 1 else blank


@njit
def _arrivals(row: Pointer, target: Pointer, state: int, states: int, side: int) -> float:
    """The total of a state and of those that lead to it from one side. A blank between unlike labels may be skipped."""
    near, far = state + side, state + 2 * side
    a, b, c = row[state], row[near] if 0 <= near < states else -math.inf, -math.inf
    if state & 1 and 0 <= far < states and target[far >> 1] != target[state >> 1]:
        c = row[far]
    if a < b:
        a, b = b, a
    if a < c:
        a, c = c, a
    others = (math.exp(b - a) if b > a - _NEGLIGIBLE else 0.0) + (math.exp(c - a) if c > a - _NEGLIGIBLE else 0.0)
    return a + math.log(1 + others) if others else a if b <= a and c <= a else math.nan


@njit
def _forward(
    paths: Pointer, scores: Pointer, step: int, target: Pointer, frames: int, states: int, blank: int
) -> float:
    """Row t + 1 of `paths` gets the probability of reaching each state with frame t. Returns that of the target."""
    for state in range(states):
        paths[state] = -math.inf if state else 0.0
    for t in range(frames):
        row = advance(paths, t * states)
        for state in range(states):
            score = scores[t * step + _label(target, state, blank)]
            row[states + state] = _arrivals(row, target, state, states, -1) + score
    return _arrivals(advance(paths, frames * states), target, states - 1, states, -1)


@njit
def _backward(
    slopes: Pointer, paths: Pointer, scores: Pointer, step: int, target: Pointer, frames: int, states: int, blank: int,
    total: float,
) -> None:  # fmt: skip
    """Subtract each label's share of the paths at each frame. Row 0 of `paths` is reused for the ways to the end."""
    for state in range(states):
        paths[state] = 0.0 if state == states - 1 else -math.inf
    for t in range(frames - 1, -1, -1):
        for state in range(states):
            onward, at = _arrivals(paths, target, state, states, 1), t * step + _label(target, state, blank)
            share = paths[(t + 1) * states + state] + onward - total
            slopes[at] -= 0.0 if share == -math.inf else math.exp(share)
            paths[state] = onward + scores[at]


@njit
def losses(
    out: Pointer, slopes: Pointer, scores: Pointer, targets: Pointer, starts: Pointer, frames: Pointer,
    lengths: Pointer, paths: Pointer, longest: int, batch: int, classes: int, labels: int, widest: int, blank: int,
    start: int, stop: int,
) -> int:  # fmt: skip
    """Scores are (longest, batch, classes). `slopes` come as probabilities, and leave as each loss's gradient."""
    for i in range(start, stop):
        n, first, step = lengths[i], i * classes, batch * classes
        if not (0 <= frames[i] <= longest and 0 <= n <= widest and 0 <= starts[i] <= labels - n):
            return failure(i)
        target, own = advance(targets, starts[i]), advance(scores, first)
        for position in range(n):
            if not 0 <= target[position] < classes:
                return failure(i)
        total = _forward(paths, own, step, target, frames[i], 2 * n + 1, blank) if n <= frames[i] else -math.inf
        out[i] = -total
        if slopes is not None:
            for t in range(0 if total == -math.inf else frames[i], longest):
                for label in range(classes):
                    slopes[first + t * step + label] = math.nan if t < frames[i] else 0.0
            if total != -math.inf:
                _backward(advance(slopes, first), paths, own, step, target, frames[i], 2 * n + 1, blank, total)
    return 0
