"""Linear algebra across several blocks, and on singular matrices."""

import numpy as np
import pytest

import numbagrad
from tests.oracle import agree, gradients, normal, to_numpy


def positive_definite(n, dtype, batch=(2,)):
    x = np.random.default_rng(n).standard_normal((*batch, n, n))
    return (x @ x.swapaxes(-1, -2) / n + np.eye(n)).astype(dtype)


@pytest.mark.parametrize("columns", [1, 3, 70])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("upper", "unit"), [(False, False), (True, False), (True, True)])
def test_triangular_solves_read_one_triangle(columns, transposed, upper, unit):
    a = positive_definite(101, "float64")
    a = np.where(np.tri(101, k=-1 + unit, dtype=bool) if upper else ~np.tri(101, dtype=bool), np.nan, a)
    a = np.ascontiguousarray(a.swapaxes(1, 2)).swapaxes(1, 2) if transposed else a

    def program(library):
        b = normal(library, 101, columns, dtype="float64")
        return library.linalg.solve_triangular(library.from_numpy(a), b, upper=upper, unitriangular=unit)

    agree(program)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [1, 17, 64, 65, 300])
def test_factorisations_of_several_panels(n, dtype):
    symmetric = positive_definite(n, dtype)
    shuffled = symmetric[:, np.random.default_rng(0).permutation(n)]

    def program(library):
        a, b = library.from_numpy(shuffled).requires_grad_(), normal(library, 3, 1, n, 2, dtype=dtype)
        linalg, solution = library.linalg, library.linalg.solve(a, b)
        factor = linalg.cholesky(library.from_numpy(np.tril(symmetric)))
        others = linalg.inv(a), linalg.slogdet(a), linalg.solve(a, b.mT, left=False)
        return factor, solution, gradients(library, solution, [a]), others

    agree(program)


def test_a_gaussian_process_likelihood():
    def program(library):
        x, y = (normal(library, 90, n, dtype="float64", seed=n) for n in (3, 1))
        scales = library.ones(3, dtype=library.float64, requires_grad=True)
        kernel = (-((x[:, None] - x) * scales).square().sum(-1)).exp() + 0.1 * library.eye(90)
        factor = library.linalg.cholesky(kernel)
        loss = (y * library.cholesky_solve(y, factor)).sum() / 2 + factor.diagonal().log().sum()
        return loss, gradients(library, loss, [scales])

    agree(program)


def test_a_matrix_that_is_not_positive_definite():
    a = positive_definite(80, "float32")
    a[1, 70, 70] = -1
    agree(lambda library: library.linalg.cholesky_ex(library.from_numpy(a)).info)
    with pytest.raises(numbagrad.linalg.LinAlgError, match="order 71"):
        numbagrad.linalg.cholesky(numbagrad.from_numpy(a))
    with pytest.raises(numbagrad.linalg.LinAlgError, match="order 1"):
        numbagrad.linalg.cholesky(numbagrad.full((2, 2), np.nan))


def test_singular_matrices():
    a = numbagrad.tensor([[1.0, 2.0], [2.0, 4.0]], requires_grad=True)
    for call in (numbagrad.inverse, lambda a: numbagrad.linalg.solve(a, a)):
        with pytest.raises(numbagrad.linalg.LinAlgError, match="singular"):
            call(a)
    assert [x.item() for x in a.slogdet()] == [0, -np.inf]
    a.det().backward()
    np.testing.assert_allclose(to_numpy(a.grad), [[4, -2], [-2, 1]], rtol=1e-5)


def test_svd_refuses_what_is_not_finite():
    with pytest.raises(numbagrad.linalg.LinAlgError, match="non-finite"):
        numbagrad.linalg.svd(numbagrad.full((3, 3), np.inf))


@pytest.mark.parametrize("driver", [None, "gels", "gelsd"])
@pytest.mark.parametrize("shape", [(9, 4), (2, 3, 5)])
def test_least_squares(shape, driver):
    def program(library):
        a = normal(library, *shape, dtype="float64", requires_grad=True)
        b = normal(library, *shape[:-1], 2, dtype="float64", requires_grad=True)
        found = library.linalg.lstsq(a, b, driver=driver)
        return list(found), gradients(library, found.solution, [a, b])

    agree(program)


def test_rank_and_pseudo_inverse_of_a_deficient_matrix():
    def program(library):
        a = normal(library, 7, 2, dtype="float64") @ normal(library, 2, 5, dtype="float64")
        return library.linalg.matrix_rank(a), library.linalg.pinv(a), library.linalg.matrix_rank(a, atol=1e3)

    agree(program)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rows", [5, 50])
def test_few_rows_times_a_large_weight(rows, dtype):
    """The weight is streamed a panel at a time. Small integers make every sum exact."""
    rng = np.random.default_rng(rows)
    x, weight, bias = (rng.integers(-4, 5, shape).astype(dtype) for shape in [(rows, 530), (1003, 530), 1003])
    result = numbagrad.nn.functional.linear(*map(numbagrad.from_numpy, (x, weight, bias)))
    np.testing.assert_array_equal(result.numpy(), x @ weight.T + bias)
