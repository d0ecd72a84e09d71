"""A recurrence of 1,000 steps over a small state, as one op written in Numba, beside the same as a Python loop.

python examples/recurrence.py
"""

import timeit

import numpy as np

import numbagrad


@numbagrad.primitive
def recurrence(inputs, weight):
    """h[t] = tanh(weight @ h[t - 1] + inputs[t]), from a state of zeros."""
    states = np.empty_like(inputs)
    steps, size = inputs.shape
    for t in range(steps):
        for i in range(size):
            total = inputs[t, i]
            for j in range(size if t else 0):
                total += weight[i, j] * states[t - 1, j]
            states[t, i] = np.tanh(total)
    return states


def python_loop(library, inputs, weight):
    states = [inputs.new_zeros(len(weight))]
    for row in inputs:
        states.append((weight @ states[-1] + row).tanh())
    return library.stack(states[1:])


def gradients(library, function, steps=1000, size=8):
    """A function that differentiates a loss of the states."""
    rng = np.random.default_rng(0)
    arrays = rng.standard_normal((steps, size)), rng.standard_normal((size, size)) / size
    leaves = [library.from_numpy(array.astype(np.float32)).requires_grad_() for array in arrays]
    return lambda: library.autograd.grad(function(*leaves).square().sum(), leaves)


def main():
    runs = {
        "primitive": gradients(numbagrad, recurrence),
        "numbagrad loop": gradients(numbagrad, lambda *leaves: python_loop(numbagrad, *leaves)),
    }
    try:
        import torch

        runs["PyTorch loop"] = gradients(torch, lambda *leaves: python_loop(torch, *leaves))
    except ImportError:
        print("Install torch to time PyTorch too.")
    expected = runs["primitive"]()
    for name, run in runs.items():
        error = max(
            abs(a.numpy() - b.numpy()).max() / abs(b.numpy()).max() for a, b in zip(run(), expected, strict=True)
        )
        seconds = min(timeit.repeat(run, number=1, repeat=20))
        print(f"{name:>14}: {seconds * 1e3:7.3f} ms forward and backward; gradients differ by {error:.0e}")


if __name__ == "__main__":
    main()
