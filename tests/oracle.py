"""Running the same code on numbagrad and on PyTorch, and comparing what comes out."""

import contextlib

import numpy as np
import torch

import numbagrad

LIBRARIES = (numbagrad, torch)
TOLERANCE = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-9}


def flatten(result):
    if isinstance(result, dict):
        return flatten(list(result.values()))
    return [leaf for part in result for leaf in flatten(part)] if isinstance(result, tuple | list) else [result]


def to_numpy(value):
    return value.detach().numpy(force=True) if hasattr(value, "detach") else np.asarray(value)


def assert_same(got, expected, tolerance=None, *, scale=0.0):
    """Shapes, dtypes and values. A tolerance of 0 asks for equal values.

    Floats may differ by the tolerance, relative to the largest finite value of their own expected tensor. Where that is
    only what is left after larger terms cancel, `scale` gives the size of those terms.
    """
    if isinstance(expected, dict) and isinstance(got, dict):
        assert list(got) == list(expected)
    for ours, theirs in zip(flatten(got), flatten(expected), strict=True):
        ours, theirs = to_numpy(ours), to_numpy(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind in "fc":
            relative = TOLERANCE[theirs.real.dtype.name] if tolerance is None else tolerance
            largest = float(np.abs(theirs[np.isfinite(theirs)]).astype("float64").max(initial=scale))
            np.testing.assert_allclose(ours, theirs, rtol=relative, atol=relative * largest)
        else:
            np.testing.assert_array_equal(ours, theirs)


def agree(program, tolerance=None, *, scale=0.0):
    """`program(library)` gives the same on both."""
    assert_same(*[program(library) for library in LIBRARIES], tolerance, scale=scale)


@contextlib.contextmanager
def noting(case):
    """Name the case in any error, for a test that loops over many."""
    try:
        yield
    except Exception as error:
        error.add_note(case)
        raise


def both_raise(program):
    """`program(library)` raises on PyTorch, and raises the same built-in type on numbagrad. Returns our message."""
    errors = []
    for library in LIBRARIES:
        try:
            program(library)
        except Exception as error:
            errors.append(error)
        else:
            raise AssertionError(f"{library.__name__} did not raise")
    ours, theirs = errors
    if not isinstance(ours, next(kind for kind in type(theirs).__mro__ if kind.__module__ == "builtins")):
        raise AssertionError(f"PyTorch raises {theirs!r}") from ours
    return str(ours)


def normal(library, *shape, dtype="float32", requires_grad=False, seed=0):
    """The same random tensor in either library."""
    array = np.array(np.random.default_rng((seed, *shape)).standard_normal(shape), dtype)
    return library.from_numpy(array).requires_grad_(requires_grad)


def gradients(library, outputs, inputs, create_graph=False):
    """The inputs' gradients under a random upstream gradient, with zeros for those that are not used."""
    outputs = [y for y in flatten(outputs) if getattr(y, "requires_grad", False)]
    if not outputs:
        return [x.new_zeros(x.shape) for x in inputs]
    seeds = [normal(library, *y.shape, seed=100 + i).to(y.dtype) for i, y in enumerate(outputs)]
    return library.autograd.grad(outputs, inputs, seeds, create_graph=create_graph, materialize_grads=True)
