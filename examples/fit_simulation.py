"""Finding a buried obstacle from its echoes: a wave simulation in plain Numba, fitted by its own gradient.

python examples/fit_simulation.py
"""

import time

import numpy as np
import scipy.optimize
from numba import njit

from numbagrad.custom import value_and_grad

SIZE, STEPS = 48, 240


@njit
def step(before, now, after, speed):
    for i in range(1, SIZE - 1):
        for j in range(1, SIZE - 1):
            bend = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1] - 4 * now[i, j]
            after[i, j] = 2 * now[i, j] - before[i, j] + speed[i, j] ** 2 * bend


@njit
def echoes(speed, source):
    """What receivers along the top and the bottom hear of a pulse from the top."""
    before, now, after = np.zeros_like(speed), np.zeros_like(speed), np.zeros_like(speed)
    heard = np.empty((STEPS, 2, SIZE))
    for t in range(STEPS):
        step(before, now, after, speed)
        after[2, source] += (t - 20) * np.exp(-(((t - 20) / 7) ** 2))
        heard[t, 0], heard[t, 1] = after[2], after[-3]
        before, now, after = now, after, before
    return heard


@njit
def misfit(speed, sources, recordings):
    total = 0.0
    for k, source in enumerate(sources):
        total += np.sum((echoes(speed.reshape(SIZE, SIZE), source) - recordings[k]) ** 2)
    return total


def main(iterations=150):
    rows, columns = np.indices((SIZE, SIZE))
    truth = 0.5 - 0.05 * np.exp(-((rows - 26) ** 2 + (columns - 18) ** 2) / 40)
    sources = np.array([8, 24, 40])
    data = sources, np.stack([echoes(truth, source) for source in sources])
    guess, began = np.full(SIZE * SIZE, 0.5), time.perf_counter()
    fit = scipy.optimize.minimize(
        value_and_grad(misfit),
        guess,
        data,
        method="L-BFGS-B",
        jac=True,
        bounds=scipy.optimize.Bounds(0.3, 0.6),
        options={"maxiter": iterations},
    )
    errors = [np.linalg.norm(x - truth.ravel()) for x in (guess, fit.x)]
    print(f"{fit.nfev} gradients by {guess.size} unknowns in {time.perf_counter() - began:.1f} s")
    print(f"the error in the speeds fell from {errors[0]:.3f} to {errors[1]:.3f}")
    for row in fit.x.reshape(SIZE, SIZE)[::2]:
        print("".join(" .:oO@"[int(np.clip((0.505 - x) * 100, 0, 5))] for x in row))
    return errors


if __name__ == "__main__":
    main()
