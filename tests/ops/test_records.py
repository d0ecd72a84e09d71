"""Every op's record, against PyTorch and against finite differences."""

import contextlib
import dataclasses
import re

import numpy as np
import pytest
import torch

import numbagrad
from tests.oracle import LIBRARIES, agree, assert_same, both_raise, flatten, gradients, normal, to_numpy
from tests.records import SIZES, all_records

RECORDS = all_records()


def for_records(chosen=lambda record: True):
    return pytest.mark.parametrize("record", list(filter(chosen, RECORDS)), ids=lambda record: record.name)


def results(library, record, arrays, order, arrange=np.array):
    """The outputs, then their gradients up to an order."""
    tensors = [library.from_numpy(arrange(array)) for array in arrays]
    leaves = [x.requires_grad_() for x in tensors if order and (x.is_floating_point() or x.is_complex())]
    library.manual_seed(0)
    found = [record.call(library, *tensors)]
    for level in range(1, order + 1 if leaves else 0):
        found.append(gradients(library, found[-1], leaves, create_graph=level < order))
    return found


def column_major(array):
    return np.array(array, order="F")


@for_records()
def test_float32(record):
    agree(lambda library: results(library, record, record.arrays("float32", *SIZES["usual"]), min(record.order, 1)))


@for_records()
def test_float64_to_second_order(record):
    arrays = record.arrays("float64", *SIZES["usual"])
    agree(lambda library: results(library, record, arrays, record.order), scale=record.cancelling)


@for_records()
def test_non_contiguous(record):
    arrays = record.arrays("float32", *SIZES["usual"])
    ours, theirs = (results(library, record, arrays, min(record.order, 1), column_major) for library in LIBRARIES)
    assert_same(ours, theirs)
    for got, expected in zip(flatten(ours[0]), flatten(theirs[0]), strict=True):
        assert got.is_contiguous() or not expected.is_contiguous()  # or a `view` that works there would fail here


@for_records(lambda record: record.order)
def test_a_gradient_repeats_its_memory_only_where_pytorchs_does(record):
    """Such a gradient cannot be written in place."""
    arrays = record.arrays("float32", *SIZES["usual"])
    ours, theirs = (flatten(results(library, record, arrays, 1)[1:]) for library in LIBRARIES)
    for got, expected in zip(ours, theirs, strict=True):
        assert 0 not in got.squeeze().stride() or 0 in expected.stride() or not got.numel()


@for_records(lambda record: record.integers)
def test_int64(record):
    agree(lambda library: results(library, record, record.arrays("int64", *SIZES["usual"]), 0))


# PyTorch refuses complex numbers in these, where their meaning is plain. We refuse them in the last.
DIFFERING = re.compile(r"avg_pool|glu|deg2rad|rad2deg|nansum|nanmean|arange|logit|xlog|kl_div|scatter_reduce-prod")


@for_records(lambda record: any(spec.dtype is None for spec in record.inputs) and not DIFFERING.search(record.name))
def test_complex128(record):
    """Where PyTorch refuses, so do we, or an op for real numbers would give nonsense."""
    arrays = [a + 0.3j * np.flip(a) if a.dtype.kind == "f" else a for a in record.arrays("float64", *SIZES["usual"])]
    for order in range(min(record.order, 1), -1, -1):
        with contextlib.suppress(RuntimeError, TypeError, ValueError):
            expected = results(torch, record, arrays, order)
            break
    else:
        with pytest.raises((RuntimeError, TypeError, ValueError)):
            results(numbagrad, record, arrays, 0)
        return
    assert_same(results(numbagrad, record, arrays, order), expected)


@for_records(lambda record: record.empty)
def test_empty(record):
    agree(lambda library: results(library, record, record.arrays("float32", *SIZES["empty"]), min(record.order, 1)))


@for_records(lambda record: record.invalid)
def test_invalid_arguments(record):
    arrays = record.arrays("float32", *SIZES["usual"])
    for call in record.invalid:
        assert both_raise(lambda library, call=call: call(library, *[library.from_numpy(a.copy()) for a in arrays]))


@for_records(lambda record: record.mappable and record.inputs)
def test_vmap_gives_what_a_loop_gives(record):
    """The second sample has the first one's rows in reverse. Every other operand is mapped over its last dim."""
    arrays = record.arrays("float64", *SIZES["usual"])
    pairs = [
        np.stack([a, np.flip(a, 0) if a.ndim and a.dtype.kind == "f" else a], -(i % 2)) for i, a in enumerate(arrays)
    ]
    dims = tuple([-(i % 2) for i in range(len(arrays))])

    def one(*tensors):
        numbagrad.manual_seed(0)
        return flatten(record.call(numbagrad, *tensors))

    def looped(*tensors):
        samples = zip(*[x.unbind(dim) for x, dim in zip(tensors, dims, strict=True)], strict=True)
        return [numbagrad.stack(ys) for ys in zip(*[one(*sample) for sample in samples], strict=True)]

    found = []
    for call in (numbagrad.vmap(one, dims, randomness="same"), looped):
        mapped = dataclasses.replace(record, call=lambda _, *tensors, call=call: call(*tensors))
        found.append(results(numbagrad, mapped, pairs, min(record.order, 1)))
    for got, expected in zip(*map(flatten, found), strict=True):
        np.testing.assert_allclose(to_numpy(got), to_numpy(expected), 1e-9, 1e-10, strict=True)


@for_records(lambda record: record.order)
def test_finite_differences(record):
    """The slope along one random direction."""
    arrays, step = record.arrays("float64", *SIZES["usual"]), 1e-6
    rng = np.random.default_rng(0)
    directions = [rng.standard_normal(a.shape) if a.dtype.kind == "f" else 0 for a in arrays]
    outputs, grads = results(numbagrad, record, arrays, 1)
    varying = [i for i, y in enumerate(flatten(outputs)) if getattr(y, "requires_grad", False)]

    def projected(distance):
        moved = [a + distance * d if a.dtype.kind == "f" else a for a, d in zip(arrays, directions, strict=True)]
        values = flatten(results(numbagrad, record, moved, 0))
        weights = [to_numpy(normal(numbagrad, *values[i].shape, seed=100 + k)) for k, i in enumerate(varying)]
        return sum(np.sum(to_numpy(values[i]) * weight) for i, weight in zip(varying, weights, strict=True))

    floats = [d for a, d in zip(arrays, directions, strict=True) if a.dtype.kind == "f"]
    slope = sum(np.sum(to_numpy(grad) * direction) for grad, direction in zip(grads, floats, strict=True))
    assert slope == pytest.approx((projected(step) - projected(-step)) / (2 * step), rel=1e-5, abs=1e-7)
