"""Squaring each matrix of a batch as many times as it needs."""

from numbagrad.kernels.gemm.batched import gemm
from numbagrad.runtime.jit.dialect import Pointer, Value, advance, njit, unsigned_range


@njit
def square(work: Value, matrices: Pointer, times: Pointer, spare: Pointer, n: int, start: int, stop: int) -> None:
    """Square each matrix in place, as many times as its entry in `times` says."""
    for matrix in range(start, stop):
        x = advance(matrices, matrix * n * n)
        for _ in range(times[matrix]):
            for i in unsigned_range(0, n * n):
                spare[i] = x[i]
            gemm(work[0], n, n, n, (spare, n, 1), (spare, n, 1), (x, n), (None, 0), work[1])
