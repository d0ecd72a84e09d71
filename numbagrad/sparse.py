"""Functions of sparse tensors, and conversion to and from SciPy's. `numbagrad.sparse_coo_tensor` makes one."""

import contextlib
import functools
from typing import Any

import numbagrad
from numbagrad.core.device import sparse_coo, sparse_csc, sparse_csr
from numbagrad.core.tensor import Tensor
from numbagrad.ops.sparse.arithmetic import log_softmax, softmax, sum
from numbagrad.ops.sparse.building import parts_of
from numbagrad.ops.sparse.products import addmm, matmul, sampled_addmm
from numbagrad.ops.sparse.tensor import SparseTensor, refuse

__effects__ = "guarded"

__all__ = [
    "addmm", "check_sparse_tensor_invariants", "from_scipy", "log_softmax", "mm", "sampled_addmm", "softmax", "sum",
    "to_scipy",
]  # fmt: skip


def mm(mat1: Tensor, mat2: Tensor, reduce: str = "sum") -> Tensor:
    """`mat1 @ mat2`, of which either may be sparse. A sparse operand gets a gradient at its entries.

    With `reduce` as "mean", "amax" or "amin", that is taken over each row's entries of `mat1` in place of the sum.
    """
    if reduce == "sum":
        return matmul(mat1, mat2)
    if not isinstance(mat1, SparseTensor) or isinstance(mat2, SparseTensor) or mat1.shape[1:] != mat2.shape[:-1]:
        refuse(f"reduce={reduce!r} with anything but a sparse matrix times a dense one")
    (rows, columns), kind = mat1.pattern.coordinates, {"max": "amax", "min": "amin"}.get(reduce, reduce)
    if kind == "mean":
        return matmul(mat1, mat2) / rows.bincount(minlength=len(mat1)).clamp_min(1)[:, None]
    blank = mat2.new_zeros((len(mat1), mat2.shape[1]))
    return blank.index_reduce(0, rows, mat1.entries[:, None] * mat2[columns], kind, include_self=False)


def from_scipy(matrix: Any) -> Tensor:
    """A copy of a SciPy sparse array or matrix. CSR and CSC keep their layout, and any other format becomes COO."""
    if matrix.format in ("csr", "csc") and matrix.ndim == 2:
        matrix, kind = matrix.copy(), sparse_csr if matrix.format == "csr" else sparse_csc
        matrix.sum_duplicates()
        return numbagrad.sparse_compressed_tensor(matrix.indptr, matrix.indices, matrix.data, matrix.shape, layout=kind)
    matrix = matrix.tocoo()
    indices = numbagrad.stack([numbagrad.tensor(along) for along in matrix.coords])
    return numbagrad.sparse_coo_tensor(indices, matrix.data.copy(), matrix.shape)


def to_scipy(tensor: Tensor) -> Any:
    """A copy of a sparse tensor, with no history, as a SciPy array of the same layout."""
    import scipy.sparse

    if not isinstance(tensor, SparseTensor) or tensor.entries.ndim > 1:
        raise RuntimeError(f"to_scipy needs a sparse tensor with no dense dims, but got {tensor._layout}")
    *where, values = (part.numpy() for part in parts_of(tensor).values())
    if tensor.layout is sparse_coo:
        return scipy.sparse.coo_array((values, tuple(where[0])), tuple(tensor.shape), copy=True)
    make = scipy.sparse.csr_array if tensor.layout is sparse_csr else scipy.sparse.csc_array
    return make((values, *where[::-1]), tuple(tensor.shape), copy=True)


class check_sparse_tensor_invariants(contextlib.ContextDecorator, contextlib.nullcontext[None]):  # noqa: N801
    """It has no effect, as a sparse tensor's indices are always checked."""

    def __init__(self, enable: bool = True) -> None:
        super().__init__()

    @staticmethod
    def is_enabled() -> bool:
        """Always True."""
        return True

    @staticmethod
    def enable() -> None:
        """It has no effect."""

    disable = enable


# The constructors that programs used before `sparse_coo_tensor`.
FloatTensor = functools.partial(numbagrad.sparse_coo_tensor, dtype=numbagrad.float32)
DoubleTensor = functools.partial(numbagrad.sparse_coo_tensor, dtype=numbagrad.float64)
LongTensor = functools.partial(numbagrad.sparse_coo_tensor, dtype=numbagrad.int64)
