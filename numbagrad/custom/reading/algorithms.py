"""NumPy's functions that are best written as a user would write them. They are read, and never called."""

import random
from typing import Any

import numpy as np

from numbagrad.custom.reading.table import implements


def _helper(function: Any) -> Any:
    return implements(is_read=True)(function)


# A draw is a constant. Numba scales and shifts a standard one in just this way.
@implements(np.random.normal, is_read=True)
def _normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return loc + scale * (np.random.standard_normal() if size is None else np.random.standard_normal(size))


@implements(np.random.lognormal, is_read=True)
def _lognormal(mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(np.random.normal(mean, sigma, size))


@implements(np.random.uniform, is_read=True)
def _uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    return low + (high - low) * (np.random.random() if size is None else np.random.random(size))


@implements(np.random.exponential, is_read=True)
def _exponential(scale: Any = 1.0, size: Any = None) -> Any:
    return scale * (np.random.standard_exponential() if size is None else np.random.standard_exponential(size))


@_helper
def _unit_gauss() -> Any:
    return random.normalvariate(0.0, 1.0)


@implements(random.gauss, is_read=True)
def _gauss(mu: Any, sigma: Any) -> Any:
    return mu + sigma * _unit_gauss()


@implements(random.uniform, is_read=True)
def _between(a: Any, b: Any) -> Any:
    return a + (b - a) * random.random()


@implements(np.sort, is_read=True)
def _sorted(a: Any) -> Any:
    return a[np.argsort(a)]


@implements("sort", is_read=True)
def _sort(a: Any) -> None:
    a[:] = np.sort(a)


@implements(np.median, is_read=True)
def _median(a: Any) -> Any:
    ordered = np.sort(a.ravel())
    middle = (ordered[(a.size - 1) // 2] + ordered[a.size // 2]) / 2
    return ordered[-1] if np.isnan(ordered[-1]) else middle


@implements(np.trapezoid, is_read=True)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0) -> Any:
    return np.sum((dx if x is None else np.diff(x)) * (y[..., 1:] + y[..., :-1]) / 2.0, -1)


@implements(np.cross, is_read=True)
def _cross(a: Any, b: Any) -> Any:
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError("the derivative of np.cross needs vectors of 3 elements")
    result = np.empty_like(a * b)
    for i in range(3):
        result[..., i] = a[..., i - 2] * b[..., i - 1] - a[..., i - 1] * b[..., i - 2]
    return result


@implements(np.convolve, is_read=True)
def _convolve(a: Any, v: Any) -> Any:
    result = np.zeros(len(a) + len(v) - 1, (a[:0] * v[:0]).dtype)
    for i in range(len(v)):
        for j in range(len(a)):
            result[i + j] += v[i] * a[j]
    return result


@_helper
def _interpolated(x: Any, xp: Any, fp: Any) -> Any:
    if x <= xp[0] or x >= xp[-1]:
        return np.float64(fp[0] if x <= xp[0] else fp[-1])
    low, high = 0, len(xp) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if xp[middle] <= x else (low, middle)
    return fp[low] + (fp[high] - fp[low]) / (xp[high] - xp[low]) * (x - xp[low])


@implements(np.interp, is_read=True)
def _interp(x: Any, xp: Any, fp: Any) -> Any:
    if len(np.shape(x)) == 0:
        return _interpolated(x, xp, fp)
    result = np.empty(x.size)
    for i, point in enumerate(x.ravel()):
        result[i] = _interpolated(point, xp, fp)
    return result.reshape(x.shape)


@_helper
def _eliminate(a: Any, b: Any) -> Any:
    """Make `a` upper triangular in place, doing the same to the rows of `b`. Gives the sign of their permutation."""
    n, sign = len(a), 1.0
    if a.shape[1] != n or len(b) != n:
        raise np.linalg.LinAlgError("the matrix must be square, with a row for each equation")
    for k in range(n):
        pivot = k
        for i in range(k + 1, n):
            pivot = i if abs(a[i, k]) > abs(a[pivot, k]) else pivot
        if pivot != k:
            sign = -sign
            for j in range(k, n):
                a[k, j], a[pivot, j] = a[pivot, j], a[k, j]
            for j in range(b.shape[1]):
                b[k, j], b[pivot, j] = b[pivot, j], b[k, j]
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= factor * a[k, j]
            for j in range(b.shape[1]):
                b[i, j] -= factor * b[k, j]
    return sign


@implements(np.linalg.solve, is_read=True)
def _solve(a: Any, b: Any) -> Any:
    upper, result = a.copy(), b.copy()
    columns = result if b.ndim == 2 else result[:, None]
    _eliminate(upper, columns)
    for k in range(len(a) - 1, -1, -1):
        if upper[k, k] == 0:
            raise np.linalg.LinAlgError("Matrix is singular to machine precision.")
        for j in range(columns.shape[1]):
            columns[k, j] /= upper[k, k]
            for i in range(k):
                columns[i, j] -= upper[i, k] * columns[k, j]
    return result


@implements(np.linalg.inv, is_read=True)
def _inverse(a: Any) -> Any:
    return np.linalg.solve(a, np.eye(len(a), dtype=a.dtype))


@_helper
def _pivots(a: Any) -> Any:
    upper = a.copy()
    sign = _eliminate(upper, upper[:, :0])
    return a.dtype.type(sign), np.diag(upper)


@implements(np.linalg.det, is_read=True)
def _determinant(a: Any) -> Any:
    sign, pivots = _pivots(a)
    if (pivots == 0).any():
        raise np.linalg.LinAlgError("the determinant of a singular matrix cannot be differentiated")
    return sign * pivots.prod()


@implements(np.linalg.slogdet, is_read=True)
def _log_determinant(a: Any) -> Any:
    sign, pivots = _pivots(a)
    return sign * np.sign(pivots).prod(), np.log(np.abs(pivots)).sum()


@implements(np.linalg.cholesky, is_read=True)
def _cholesky(a: Any) -> Any:
    lower = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            if i == j and not rest > 0:
                raise np.linalg.LinAlgError("Matrix is not positive definite.")
            lower[i, j] = np.sqrt(rest) if i == j else rest / lower[j, j]
    return lower
