"""The loop generator and the matrix product, over layouts and sizes that reach every nest, stage and edge."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagrad as ng

EXTENTS = st.sampled_from([1, 2, 3, 16, 17, 70, 300])


@st.composite
def arranged(draw, shape, dtype="float32"):
    """Small whole numbers, so that sums are exact, with the axes in any order and some of them spread out."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 1, 2, 3])) for _ in shape]
    room = np.random.default_rng(shape).integers(-4, 5, [shape[axis] * steps[axis] for axis in order]).astype(dtype)
    return room.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]


shapes = st.lists(EXTENTS, min_size=1, max_size=4).filter(lambda shape: np.prod(shape) < 400_000)


@given(st.data(), shapes)
def test_elementwise_in_any_layouts(data, shape):
    smaller = [extent if data.draw(st.integers(0, 3)) else 1 for extent in shape]
    a, b, out = (data.draw(arranged(size)) for size in (shape, smaller, shape))
    expected = out + a * b
    ng.from_numpy(out).addcmul_(ng.from_numpy(a), ng.from_numpy(b))
    np.testing.assert_array_equal(out, expected)


@given(st.data(), shapes)
def test_sum_over_any_axes(data, shape):
    a, axes = data.draw(arranged(shape)), tuple(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))
    np.testing.assert_array_equal(ng.from_numpy(a).sum(axes).numpy(), a.sum(axes))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "float32", "int64"])
def test_transposing_copy(dtype):
    a = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 100, (3, 77, 131)).astype(dtype)
    np.testing.assert_array_equal(ng.from_numpy(a).transpose(1, 2).contiguous().numpy(), a.transpose(0, 2, 1))


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "int64"])
@pytest.mark.parametrize("step", [2, 3, 4, 5])
def test_spaced_elements_and_no_others(dtype, step):
    a = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 100, (2, 200 * step)).astype(dtype)
    x = ng.tensor(a)
    x[0, 1::step], a[0, 1::step] = x[1, ::step], a[1, ::step]
    np.testing.assert_array_equal(x.numpy(), a)


@given(st.data(), shapes)
def test_flip_in_any_layout(data, shape):
    a, axes = data.draw(arranged(shape)), tuple(data.draw(st.sets(st.integers(0, len(shape) - 1))))
    np.testing.assert_array_equal(ng.from_numpy(a).flip(axes).numpy(), np.flip(a, axes))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@given(st.data(), st.tuples(*[st.sampled_from([1, 2, 3, 5, 13, 31, 64, 67, 130, 300, 530])] * 3))
def test_product_of_any_sizes_and_layouts(dtype, data, sizes):
    m, n, k = sizes
    a, b, bias = (data.draw(arranged(shape, dtype)) for shape in ((m, k), (k, n), (n,)))
    np.testing.assert_array_equal(ng.addmm(*map(ng.from_numpy, (bias, a, b))).numpy(), a @ b + bias)


def test_deep_product():
    a, b = np.ones((2, 2**25 + 5), "float32"), np.ones((2**25 + 5, 1), "float32")
    np.testing.assert_allclose((ng.from_numpy(a) @ ng.from_numpy(b)).numpy(), 2**25 + 5, rtol=1e-6)


@pytest.mark.parametrize("shapes", [((40, 3, 3), (40, 3, 3)), ((3, 3), (5, 8, 3, 1)), ((20, 2, 0), (20, 0, 2))])
def test_a_batch_of_tiny_products(shapes):
    a, b = (np.random.default_rng(shape).integers(-4, 5, shape).astype("float32") for shape in shapes)
    np.testing.assert_array_equal((ng.from_numpy(a) @ ng.from_numpy(b)).numpy(), a @ b)
