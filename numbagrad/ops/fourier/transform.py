"""The discrete Fourier transform along one axis: by our kernel where the length has small factors, or else by NumPy."""

import functools
import math
from typing import NamedTuple

import numpy as np

from numbagrad.core import dtypes, observer
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref, Scratch
from numbagrad.core.tensor import Tensor, from_array
from numbagrad.ops.linalg.lapack import Array
from numbagrad.ops.shape.concatenate import cat
from numbagrad.runtime import host
from numbagrad.runtime.jit.kernel import Kernel

_LINES = Kernel("fft.lines.transform_lines")
_LARGEST_FACTOR = 61  # a pass costs in proportion to its factor
_LONG = 8192  # points, past which the kernel's buffers leave the cache
_WORTH_SPLITTING = 4096  # points, from which a few lines are quicker as many short ones


class _Job(NamedTuple):
    first: Scratch
    second: Scratch
    outer: int
    n: int
    inner: int
    source: tuple[int, int]  # a line's points, and the floats in each
    target: tuple[int, int]
    is_inverse: bool
    scale: float
    weight: float


@functools.lru_cache(maxsize=1024)
def _suits_kernel(n: int, is_real: bool) -> bool:
    rest = n
    for factor in range(2, _LARGEST_FACTOR + 1):
        while rest % factor == 0:
            rest //= factor
    return rest == 1 and n > 2 and not (is_real and n % 2)


def _table(powers: Array, n: int, dtype: dtypes.dtype) -> Tensor:
    """exp(-2 pi i * powers / n), exact at each quarter turn."""
    quarters, rest = np.divmod(4 * powers, n)
    values = np.exp(rest * (-0.5j * math.pi / n)) * np.array([1, -1j, -1, 1j])[quarters % 4]
    return observer.own(lambda: from_array(values, dtype))


@functools.lru_cache(maxsize=64)
def _roots(n: int, dtype: dtypes.dtype) -> Tensor:
    return _table(np.arange(n), n, dtype)


@functools.lru_cache(maxsize=8)
def _twiddles(rows: int, columns: int, is_inverse: bool, dtype: dtypes.dtype) -> Tensor:
    return _table(np.outer(np.arange(rows), np.arange(columns)) * (-1 if is_inverse else 1), rows * columns, dtype)


def _by_numpy(n: int, is_inverse: bool, scale: float, weight: float, x: Array, out: Array) -> None:
    weights = np.full((n // 2 + 1, 1), scale, x.real.dtype)
    weights[1 : (n + 1) // 2] *= weight
    with np.errstate(all="ignore"):
        if x.dtype.kind == "f":
            np.multiply(np.fft.rfft(x, n, 1), weights, out)
        elif out.dtype.kind == "f":
            np.fft.irfft(x * weights, n, 1, "forward", out)
        else:
            np.multiply(np.fft.ifft(x, n, 1, "forward") if is_inverse else np.fft.fft(x, n, 1), scale, out)


@primitive(settings=6)
def _transform(
    plan: Plan,
    x: Ref,
    roots: Ref | None,
    axis: int,
    n: int,
    is_real: bool,
    is_inverse: bool,
    scale: float,
    weight: float,
) -> Ref:
    """A real line's spectrum has only the first n // 2 + 1 terms. `weight` scales those that stand for two."""
    plan.name, real = "fft", x.dtype.to_real()
    plan.save(axis=axis, n=n, is_real=is_real, is_inverse=is_inverse, scale=scale, weight=weight)
    length, dtype = (n, real) if is_real and is_inverse else (n // 2 + 1 if is_real else n, real.to_complex())
    out = plan.empty((*x.shape[:axis], length, *x.shape[axis + 1 :]), dtype)
    outer, inner, lanes = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :]), host.VECTOR_BYTES // real.itemsize
    lines = [ref.view((outer, ref.shape[axis], inner)) for ref in (plan.contiguous(x), out)]
    if not roots:
        plan.callback(functools.partial(_by_numpy, n, is_inverse, scale, weight), lines[:1], lines[1:])
        return out
    source, target, roots = (ref.as_real() if ref.dtype.is_complex else ref for ref in (*lines, roots))
    buffer = Scratch(real, ((n if is_real else 2 * n) + lanes + 5) * lanes)  # the odd margin keeps cache sets apart
    sizes = [(ref.shape[1], 1 + ref.dtype.is_complex) for ref in lines]
    job = _Job(buffer, buffer, outer, n, inner, sizes[0], sizes[1], is_inverse, scale, weight)
    items = -(-outer // lanes) if inner == 1 else outer * -(-inner // lanes)
    plan.launch(_LINES, source, target, roots, job, writes=[target], items=items, work=items * n * (12 - 5 * is_real))
    return out


@reverse_of(_transform)
def _transform_reverse(
    needs: Needs, grad: Tensor, *, axis: int, n: int, is_real: bool, is_inverse: bool, scale: float, weight: float
) -> Gradients:
    return (_whole(grad, axis, n, is_real, not is_inverse, scale, weight * (2 if is_inverse else 0.5)),)


def _whole(x: Tensor, axis: int, n: int, is_real: bool, is_inverse: bool, scale: float, weight: float = 1.0) -> Tensor:
    roots = _roots(n, x._layout.dtype.to_complex()) if _suits_kernel(n, is_real) else None
    return _transform(x, roots, axis, n, is_real, is_inverse, scale, weight)


def _in_two_stages(x: Tensor, axis: int, is_inverse: bool, scale: float) -> Tensor:
    """A long line, as the columns and then the rows of a matrix. That fills the lanes, and stays in the cache."""
    n = x.shape[axis]
    rows = next(size for size in range(math.isqrt(n), 0, -1) if n % size == 0)
    lines = x.movedim(axis, -1)
    columns = _whole(lines.reshape(-1, rows, n // rows), 1, rows, False, is_inverse, 1.0)
    twisted = (columns * _twiddles(rows, n // rows, is_inverse, x.dtype)).mT
    return _whole(twisted, 1, n // rows, False, is_inverse, scale).view(lines.shape).movedim(-1, axis)


def transform(x: Tensor, axis: int, n: int, is_real: bool, is_inverse: bool, scale: float) -> Tensor:
    """`scale` times the plain sums. `x` has the right length and dtype. If `is_real`, the signal's side is real."""
    is_long = n >= _WORTH_SPLITTING and (n > _LONG * (1 + is_real) or x._layout.numel < 4 * x._layout.shape[axis])
    if not is_long or not _suits_kernel(n, is_real):
        return _whole(x, axis, n, is_real, is_inverse, scale)
    if not is_real:
        return _in_two_stages(x, axis, is_inverse, scale)
    if not is_inverse:
        return _in_two_stages(x.to(x.dtype.to_complex()), axis, False, scale).narrow(axis, 0, n // 2 + 1).contiguous()
    mirror = x.narrow(axis, 1, n // 2 - 1).conj().flip(axis)
    return _in_two_stages(cat([x, mirror], axis), axis, True, scale).real.contiguous()
