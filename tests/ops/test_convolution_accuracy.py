"""Every result of a convolution, and of its gradients, errs in proportion to its own terms, as a direct sum does."""

import itertools

import numpy as np
import pytest
import torch

import numbagrad
from numbagrad.core.plans.primitive import forget_plans
from numbagrad.ops.nn.convolution import _algorithm, depthwise, direct, geometry, patches, winograd

ROUNDINGS = 256  # of the sum of the terms' magnitudes: the worst case of a direct sum over 57 channels

# The algorithm, the input, the weight, stride, padding and groups.
CASES = [
    (winograd, (4, 16, 24, 24), (16, 16, 3, 3), 1, (1, 1), 1),
    (winograd, (3, 35, 15, 14), (41, 35, 3, 3), 1, (0, 2), 1),
    (direct, (2, 5, 13, 21), (7, 5, 3, 3), 2, (1, 1), 1),
    (depthwise, (2, 17, 13, 12), (17, 1, 3, 3), 2, (1, 1), 17),
    (patches, (2, 3, 16, 24), (5, 3, 8, 8), 8, (0, 0), 1),
]
MANY_WEIGHTS = (winograd, (5, 170, 14, 15), (180, 170, 3, 3), 1, (1, 1), 1)


def dense(rng, shape):
    return rng.standard_normal(shape)


def rectified(rng, shape):
    return dense(rng, shape).clip(0)


def level(rng, shape):
    return np.full(shape, 1 / 9)


def sparse(rng, shape):
    return rng.random(shape) * (rng.random(shape) < rng.choice([0.01, 0.1]))


def one_hot(rng, shape):
    return np.arange(np.prod(shape)).reshape(shape) == rng.integers(np.prod(shape))


def framed(rng, shape):
    """One region in every channel, with zeros around it."""
    inside = np.zeros(shape[2:])
    inside[rng.integers(shape[2] // 2 + 1) :, : 1 + rng.integers(shape[3])] = 1
    return rng.random(shape) * inside


def spiked(rng, shape):
    """An element, pixel, channel or sample is larger, by anything from a little to a lot."""
    values = abs(dense(rng, shape))
    values[tuple([rng.integers(n) if rng.random() < 0.7 else slice(None) for n in shape])] *= 10 ** rng.uniform(0, 9)
    return values


def heavy_tailed(rng, shape):
    varying = [n if rng.random() < 0.7 else 1 for n in shape]
    return dense(rng, shape) * np.exp(rng.uniform(0.5, 4) * dense(rng, varying))


def fading(rng, shape):
    return rng.random(shape) * np.exp(-rng.uniform(0, 1.2) * np.arange(shape[3]))


def scaled(rng, shape):
    return heavy_tailed(rng, shape) * 10 ** rng.uniform(-12, 8)


KINDS = [dense, rectified, level, sparse, one_hot, framed, spiked, heavy_tailed, fading, scaled]


def shapes_of(case):
    _, x, weight, stride, padding, groups = case
    return geometry.of_convolution(x, weight, stride, padding, 1, groups)


def drawn(rng, case, kinds, dtype="float32"):
    """An input, a weight and an upstream gradient."""
    return [kind(rng, shape).astype(dtype) for kind, shape in zip(kinds, shapes_of(case), strict=False)]


def results(library, case, x, weight, upstream):
    _, _, _, stride, padding, groups = case
    leaves = [library.from_numpy(array).requires_grad_() for array in (x, weight)]
    y = library.nn.functional.conv2d(*leaves, None, stride, padding, 1, groups)
    return [t.detach().numpy() for t in (y, *library.autograd.grad(y, leaves, library.from_numpy(upstream)))]


def reference(case, arrays):
    return results(torch, case, *[array.astype("float64") for array in arrays])


def assert_proportionate(case, arrays):
    unit = ROUNDINGS * np.finfo(arrays[0].dtype).eps
    found = zip(
        results(numbagrad, case, *arrays), reference(case, arrays), reference(case, map(abs, arrays)), strict=True
    )
    for name, (got, exact, terms) in zip(("output", "input gradient", "weight gradient"), found, strict=True):
        underflow = np.finfo(got.dtype).tiny * (terms > 0)
        assert (abs(got - exact) <= unit * terms + underflow).all(), name


def test_the_cases_reach_their_algorithms():
    for case in (*CASES, MANY_WEIGHTS):
        assert _algorithm(shapes_of(case), numbagrad.float32, "forward") is case[0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case[1:3]))
def test_errors_are_in_proportion_to_the_terms(case, dtype):
    for seed in range(100 if case[0] is winograd else 20):
        rng = np.random.default_rng(seed)
        # Two ordinary operands at times, or Winograd's results would seldom be kept.
        kinds = [rng.choice(KINDS if rng.random() < 0.6 else [dense, level]) for _ in range(3)]
        assert_proportionate(case, drawn(rng, case, kinds, dtype))


@pytest.mark.parametrize("case", [*CASES, MANY_WEIGHTS], ids=lambda case: str(case[1:3]))
def test_channels_last(case):
    arrays = drawn(np.random.default_rng(0), case, (framed, dense, spiked))
    assert_proportionate(case, [array.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2) for array in arrays])


@pytest.mark.parametrize("kinds", [(spiked, dense, framed), (rectified, sparse, one_hot)])
def test_weights_that_are_transformed_in_chunks(kinds):
    assert_proportionate(MANY_WEIGHTS, drawn(np.random.default_rng(0), MANY_WEIGHTS, kinds))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("step", [1, 1 / 16])
@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case[1:3]))
def test_sums_of_small_integers_are_exact(case, step, dtype):
    def whole(rng, shape):
        return rng.integers(1, 9, shape) * rng.choice([-step, step], shape)

    arrays = drawn(np.random.default_rng(0), case, [whole] * 3, dtype)
    for got, exact in zip(results(numbagrad, case, *arrays), reference(case, arrays), strict=True):
        np.testing.assert_array_equal(got, exact)


@pytest.mark.parametrize("filters", [slice(None), 3])
def test_a_masked_tap_leaves_no_trace(filters):
    rng, case = np.random.default_rng(0), CASES[0]
    x, weight, upstream = drawn(rng, case, [dense] * 3)
    weight[filters, :, 1, 1:] = weight[filters, :, 2] = 0
    before = results(numbagrad, case, x, weight, upstream)[0]
    x[:, :, 9, 10:] += 1
    x[:, :, 10:] += 1
    after = results(numbagrad, case, x, weight, upstream)[0]
    np.testing.assert_array_equal(*[y[:, filters].reshape(-1, 24 * 24)[:, : 9 * 24 + 11] for y in (before, after)])


def test_an_identity_filter_copies():
    x, weight, upstream = drawn(np.random.default_rng(0), CASES[0], [dense] * 3)
    numbagrad.nn.init.dirac_(numbagrad.from_numpy(weight))
    y, gradient, _ = results(numbagrad, CASES[0], x, weight, upstream)
    np.testing.assert_array_equal(y, x)
    np.testing.assert_array_equal(gradient, upstream)


@pytest.mark.parametrize(("operand", "value"), [*itertools.product((0, 2), (np.inf, np.nan, 1e36)), (1, 1e36)])
@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case[1:3]))
def test_a_wild_value_reaches_only_what_depends_on_it(case, operand, value):
    arrays = drawn(np.random.default_rng(0), case, [lambda rng, shape: rng.random(shape) / 2] * 3)
    arrays[operand][1, 0, 1, 2] = value
    for got, exact in zip(results(numbagrad, case, *arrays), reference(case, arrays), strict=True):
        np.testing.assert_allclose(got, exact, rtol=1e-5)


def test_a_sample_does_not_depend_on_the_others():
    arrays = drawn(np.random.default_rng(0), CASES[0], [dense] * 3)
    before = results(numbagrad, CASES[0], *arrays)
    arrays[0][1:] = arrays[2][1:] = 0
    for a, b in zip(before[:2], results(numbagrad, CASES[0], *arrays), strict=False):
        np.testing.assert_array_equal(a[0], b[0])


@pytest.mark.parametrize("case", CASES[:2], ids=lambda case: str(case[1:3]))
def test_mended_results_do_not_depend_on_the_threads(case):
    arrays, before, found = (
        drawn(np.random.default_rng(0), case, (framed, dense, sparse)),
        numbagrad.get_num_threads(),
        [],
    )
    try:
        for threads in (1, 3):
            numbagrad.set_num_threads(threads)
            forget_plans()
            found.append([array.tobytes() for array in results(numbagrad, case, *arrays)])
    finally:
        numbagrad.set_num_threads(before)
    assert found[0] == found[1]


def test_a_replay_judges_its_own_data():
    rng, case = np.random.default_rng(0), CASES[0]
    convolve = numbagrad.compile(lambda x, weight: numbagrad.conv2d(x, weight, padding=1))
    for kinds in [[dense] * 3] * 3 + [(framed, level, dense), (dense, one_hot, dense)]:
        arrays = drawn(rng, case, kinds)
        got = convolve(*map(numbagrad.from_numpy, arrays[:2])).numpy()
        np.testing.assert_array_equal(got == 0, reference(case, arrays)[0] == 0)
